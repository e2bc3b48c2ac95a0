/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "folders.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "bundle/json.h"

namespace moshi::app {
namespace {

// All that we make or delete in a work folder.
constexpr const char* kLock = "lock";
constexpr const char* kNew = "new-bundle-";
constexpr const char* kWhole = "whole-bundle";
constexpr const char* kReplaced = "replaced-files";
constexpr const char* kDownloaded = "downloaded-files";

/// Where the runner may note that the files are sound.
constexpr const char* kChecked = ".checked";

/// Throws the system's reason.
void require(bool done, const fs::path& path) {
  if (!done) {
    const int error = errno;
    throw Failure{
        error == ENOSPC ? MOSHI_ERROR_MEMORY : MOSHI_ERROR_RUNTIME,
        "cannot write " + path.string() + ": " + std::strerror(error)};
  }
}

void sync(const fs::path& path) {
  // Not for writing: a copy of a read-only file is read-only.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool done = descriptor >= 0 && ::fsync(descriptor) == 0;
  const int error = errno;
  ::close(descriptor);
  errno = error;
  require(done, path);
}

fs::path resolved(const fs::path& destination) {
  const fs::path place = fs::weakly_canonical(fs::absolute(destination));
  return place.has_filename() ? place : place.parent_path();
}

fs::path made(const fs::path& folder) {
  if (fs::is_symlink(folder)) {
    throw Failure{
        MOSHI_ERROR_ARGUMENT, folder.string() + " is in the way; remove it"};
  }
  fs::create_directories(folder);
  return folder;
}

std::vector<fs::path> manifest_last(const fs::path& folder) {
  std::vector<fs::path> paths(fs::directory_iterator(folder), {});
  std::partition(paths.begin(), paths.end(), [](const fs::path& path) {
    return path.filename() != kManifest;
  });
  return paths;
}

/// The files in `place` that we wrote. Refuses any other kind of folder.
std::vector<fs::path> our_files(const fs::path& place) {
  const auto refusal = [&](const std::string& cause) {
    return Failure{
        MOSHI_ERROR_ARGUMENT,
        place.string() + " is not a bundle: " + cause +
            "; name a new or empty folder"};
  };
  if (!fs::exists(fs::symlink_status(place))) {
    return {};
  }
  if (!fs::is_directory(place)) {
    throw refusal("it is no folder");
  }
  if (fs::is_empty(place)) {
    return {};
  }
  if (!fs::is_regular_file(place / kManifest)) {
    throw refusal("it holds other files, and no manifest.json");
  }
  // Not read_manifest: a damaged bundle is one that must be replaced.
  const Result<Json> read = read_json((place / kManifest).string());
  const Json manifest = read.ok() ? *read : Json();
  const Json &programs = manifest["programs"], &files = manifest["files"];
  if (manifest["format_version"].type != Json::Type::Number ||
      programs.type != Json::Type::Array || programs.items.empty() ||
      files.type != Json::Type::Array) {
    throw refusal(
        "it holds other files, and its manifest.json is not a bundle's");
  }
  std::vector<fs::path> ours;
  for (const fs::path& path : manifest_last(place)) {
    const std::string name = path.filename().string();
    const bool listed = std::any_of(
        files.items.begin(), files.items.end(), [&](const Json& file) {
          return file.string == name;
        });
    if ((listed || name == kManifest || name == kChecked) &&
        !fs::is_directory(path)) {
      ours.push_back(path);
    }
  }
  return ours;
}

} // namespace

Appender::Appender(fs::path file)
    : path(std::move(file)),
      descriptor(
          ::open(
              path.c_str(),
              O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
              0644)) {
  require(descriptor >= 0, path);
}

Appender::~Appender() {
  ::close(descriptor);
}

void Appender::write(const char* data, size_t size) const {
  while (size > 0) {
    const ssize_t count = ::write(descriptor, data, size);
    require(count >= 0, path);
    data += count;
    size -= count;
  }
}

Workspace::Workspace(const fs::path& destination)
    : place_(resolved(destination)),
      work_(
          place_.parent_path() /
          ("." + place_.filename().string() + ".partial")) {
  if (!fs::exists(work_ / kWhole)) {
    our_files(place_);
  }
  lock_.emplace(made(work_) / kLock);
  // A lock with no name is one that its last holder has just removed.
  struct stat status;
  if (::flock(lock_->descriptor, LOCK_EX | LOCK_NB) != 0 ||
      ::fstat(lock_->descriptor, &status) != 0 || status.st_nlink == 0) {
    throw Failure{
        MOSHI_ERROR_ARGUMENT,
        "another import or download is writing " + place_.string() +
            "; wait for it"};
  }
  settle(); // after a writer that was killed
}

Workspace::~Workspace() {
  try {
    settle();
  } catch (...) { // the next writer meets the same failure, and reports it
  }
  ::rmdir((work_ / kDownloaded).c_str());
  ::unlink(lock_->path.c_str());
  ::rmdir(work_.c_str());
}

fs::path Workspace::scratch() const {
  return made(work_ / (std::string(kNew) + "import"));
}

fs::path Workspace::downloads() const {
  return made(work_ / kDownloaded);
}

void Workspace::commit(const fs::path& staged) const {
  for (const fs::path& path : manifest_last(staged)) {
    sync(path);
  }
  our_files(place_); // it may have changed meanwhile
  fs::rename(staged, work_ / kWhole);
  settle();
}

// Moves a whole bundle in, from wherever that stopped, and removes what is
// over. Only our files move, so the user's are never anywhere but in the place.
// Manifests go last: the old one lists what is still to go out, and the new one
// marks the end.
void Workspace::settle() const {
  const fs::path whole = work_ / kWhole;
  if (fs::exists(whole / kManifest) && !fs::exists(place_)) {
    fs::rename(whole, place_);
  } else if (fs::exists(whole / kManifest)) {
    if (fs::exists(place_ / kManifest)) {
      const fs::path replaced = made(work_ / kReplaced);
      for (const fs::path& path : our_files(place_)) {
        fs::rename(path, replaced / path.filename());
      }
    }
    for (const fs::path& path : manifest_last(whole)) {
      const fs::path target = place_ / path.filename();
      fs::path free = target;
      while (fs::exists(fs::symlink_status(free))) {
        free += ".old";
      }
      if (free != target) {
        fs::rename(target, free);
      }
      fs::rename(path, target);
    }
  }
  for (const fs::path& path : manifest_last(work_)) {
    const std::string name = path.filename().string();
    if (name == kWhole || name == kReplaced || name.rfind(kNew, 0) == 0) {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
  }
}

void require_room(const fs::path& folder, double bytes) {
  const auto room = static_cast<double>(fs::space(folder).available);
  if (bytes > room) {
    throw Failure{
        MOSHI_ERROR_MEMORY,
        "the bundle needs " + size_text(bytes) + " of storage, and " +
            size_text(room) + " is free; make room first"};
  }
}

} // namespace moshi::app
