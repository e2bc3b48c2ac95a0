/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <set>

#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/output_file.h"
#include "common/folders.h"
#include "common/text.h"

namespace moshi::cli {
namespace {

namespace fs = std::filesystem;

/// The same for every name of a file. Empty for what cannot be replaced.
std::string identity(const std::string& path, int descriptor) {
  struct stat status;
  if (path.empty() ||
      (path == "-" ? fstat(descriptor, &status)
                   : stat(path.c_str(), &status))) {
    return path.empty() || path == "-" ? "" : resolved(path);
  }
  return S_ISREG(status.st_mode)
      ? std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino)
      : "";
}

/// Many disks do not tell the cases apart.
std::string folded(std::string name) {
  for (char& c : name) {
    c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return name;
}

std::vector<std::string> bundle_files(const std::string& folder) {
  if (const char* const kind = source_kind(folder)) {
    std::string quoted = folder;
    replace_all(quoted, "'", "'\\''");
    throw Failure(
        folder + " " + kind + ", not a bundle; make one with: " +
        "executorch-moshi export --model '" + quoted + "' --output-dir bundle");
  }
  std::vector<std::string> names;
  const auto add = [](void* list, const char* name) {
    static_cast<std::vector<std::string>*>(list)->push_back(name);
  };
  checked(moshi_bundle_files(folder.c_str(), add, &names));
  return names;
}

void check_distinct(const Flags& flags, const std::vector<Job>& jobs) {
  std::map<std::string, std::string> taken;
  for (const std::string& name : bundle_files(flags.model_path)) {
    taken[identity(flags.model_path + "/" + name, -1)] = "the bundle's " + name;
  }
  for (const auto& inputs : {flags.audio_paths, flags.voices}) {
    for (const std::string& path : inputs) {
      taken[identity(path, STDIN_FILENO)] = "the input " + path;
    }
  }
  if (std::count(flags.turns.begin(), flags.turns.end(), "-") > 0) {
    taken[identity("-", STDIN_FILENO)] = "the text on stdin";
  }
  for (const Job& job : jobs) {
    for (const std::string& path : {job.output_path, job.json_path}) {
      const std::string file = identity(path, STDOUT_FILENO);
      const std::string role = "the output " + path;
      if (!file.empty() && !taken.emplace(file, role).second) {
        throw Failure(
            taken[file] + " and " + role + " must be different files");
      }
    }
  }
}

} // namespace

std::vector<Job> plan_jobs(const Flags& flags) {
  std::vector<Job> jobs;
  std::set<std::string> stems;
  for (const std::string& path : flags.audio_paths) {
    jobs.push_back({path, flags.output_path, flags.json_path});
    if (!flags.output_dir.empty()) {
      const std::string own =
          path == "-" ? "stdin" : fs::path(path).stem().string();
      std::string stem = own;
      for (int count = 2; !stems.insert(folded(stem)).second; ++count) {
        stem = own + "-" + std::to_string(count);
      }
      stem = flags.output_dir + "/" + stem;
      const bool wav = flags.output_format == AudioFormat::Wav;
      jobs.back() = {path, stem + (wav ? ".wav" : ".raw"), stem + ".json"};
    }
  }
  if (jobs.empty()) {
    jobs.push_back({"", flags.output_path, flags.json_path});
  }
  check_distinct(flags, jobs);
  return jobs;
}

} // namespace moshi::cli
