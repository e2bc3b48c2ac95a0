/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "cli/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <utility>

#include "cli/failure.h"

namespace moshi::cli {
namespace {

namespace fs = std::filesystem;

bool same_bytes(const std::string& path, const std::string& other) {
  if (std::error_code error; !fs::is_regular_file(path, error)) {
    return false;
  }
  using Bytes = std::istreambuf_iterator<char>;
  std::ifstream a(path, std::ios::binary), b(other, std::ios::binary);
  return a && b && std::equal(Bytes(a), Bytes(), Bytes(b), Bytes());
}

void append(std::string& bytes, uint64_t value, int count) {
  for (int i = 0; i < count; ++i) {
    bytes += static_cast<char>(value >> (8 * i));
  }
}

} // namespace

std::string resolved(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  // A link to a file that does not exist yet is followed too.
  for (int i = 0; i < kMostLinks && fs::is_symlink(target, error); ++i) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  target = fs::weakly_canonical(target, error);
  return error ? path : target.string();
}

bool is_excused(int error_number) {
  return input_ended && !interrupted &&
      (error_number == EPIPE || error_number == EINTR);
}

OutputFile::OutputFile(const std::string& path, bool replace)
    : path_(path), replace_(replace) {
  if (path == "-") {
    return;
  }
  struct stat status;
  const bool descriptor = replace &&
      (path.rfind("/dev/std", 0) == 0 || path.rfind("/dev/fd/", 0) == 0 ||
       path.rfind("/proc/", 0) == 0);
  const bool exists = replace && stat(path.c_str(), &status) == 0;
  if (!descriptor && (!exists || S_ISREG(status.st_mode))) {
    if (exists &&
        ((status.st_mode & 0222) == 0 || access(path.c_str(), W_OK) != 0)) {
      throw Failure(path + " is read-only; name another file");
    }
    target_ = replace ? resolved(path) : path; // a link is written through
    temporary_ = target_ + ".partial-" + std::to_string(getpid());
  }
  file_ = std::fopen(
      temporary_.empty() ? path.c_str() : temporary_.c_str(),
      descriptor ? "ab" : "wb");
  if (file_ == nullptr) {
    fail();
  }
  if (exists && !temporary_.empty()) {
    fchmod(fileno(file_), status.st_mode & 07777); // a private file stays so
  }
}

OutputFile::~OutputFile() {
  if (file_ != stdout) {
    std::fclose(file_);
  }
  if (!temporary_.empty()) {
    std::remove(temporary_.c_str());
  }
}

void OutputFile::fail() const {
  const std::string reason = std::strerror(errno);
  throw Failure(
      "cannot write " + (path_ == "-" ? "stdout" : path_) + ": " + reason);
}

void OutputFile::write(std::string_view bytes) {
  // Flushed, so that a player on a pipe hears each frame at once.
  if ((std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size() ||
       std::fflush(file_) != 0) &&
      !is_excused(errno)) {
    fail();
  }
}

bool OutputFile::rewind() {
  return !temporary_.empty() && std::fseek(file_, 0, SEEK_SET) == 0;
}

/// False if a name is taken. A file with the same bytes counts as written.
bool OutputFile::put_beside(const std::vector<OutputFile*>& files, int count) {
  std::vector<OutputFile*> claimed;
  const auto give_up = [&](const OutputFile* file) {
    const int cause = errno;
    for (const OutputFile* const each : claimed) {
      std::remove(each->path_.c_str());
    }
    if ((errno = cause) != EEXIST) {
      file->fail();
    }
    return false;
  };
  for (OutputFile* const file : files) {
    fs::path name = file->target_;
    const std::string number = count > 1 ? "-" + std::to_string(count) : "";
    file->path_ = name.replace_filename(
        name.stem().string() + number + name.extension().string());
    if (!same_bytes(file->path_, file->temporary_)) {
      // In one step, so that two runs cannot both take a name.
      const int claim = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666);
      if (claim < 0) {
        return give_up(file);
      }
      close(claim);
      claimed.push_back(file);
    }
  }
  for (const OutputFile* const file : claimed) {
    if (std::rename(file->temporary_.c_str(), file->path_.c_str()) != 0) {
      return give_up(file);
    }
  }
  return true;
}

void OutputFile::commit(const std::vector<OutputFile*>& files) {
  std::vector<OutputFile*> staged;
  for (OutputFile* const file : files) {
    if (!file->temporary_.empty()) {
      if (fsync(fileno(file->file_)) != 0) {
        file->fail();
      }
      staged.push_back(file);
    }
  }
  if (!staged.empty() && !staged[0]->replace_) {
    for (int count = 1; !put_beside(staged, count); ++count) {
    }
    return;
  }
  // An old file waits under another name until the last new one is in place.
  std::vector<std::pair<std::string, std::string>> moves;
  const auto move = [&](const std::string& from, const std::string& to) {
    const bool moved = std::rename(from.c_str(), to.c_str()) == 0;
    if (moved) {
      moves.emplace_back(from, to);
    }
    return moved;
  };
  for (OutputFile* const file : staged) {
    const bool clear = file == staged.back() ||
        move(file->target_, file->temporary_ + ".old") || errno == ENOENT;
    if (!clear || !move(file->temporary_, file->target_)) {
      const int cause = errno;
      for (auto done = moves.rbegin(); done != moves.rend(); ++done) {
        std::rename(done->second.c_str(), done->first.c_str());
      }
      errno = cause;
      file->fail();
    }
  }
  for (OutputFile* const file : staged) {
    std::remove((std::exchange(file->temporary_, {}) + ".old").c_str());
  }
}

void AudioWriter::start(int sample_rate) {
  sample_rate_ = static_cast<uint32_t>(sample_rate);
  write_header(UINT32_MAX); // which readers take as an unknown length
}

void AudioWriter::write_header(uint64_t data_bytes) {
  if (format_ != AudioFormat::Wav) {
    return;
  }
  std::string header = "RIFF";
  append(header, std::min<uint64_t>(36 + data_bytes, UINT32_MAX), 4);
  header += "WAVEfmt ";
  append(header, 16, 4); // the size of the six fields below
  append(header, 1, 2); // PCM
  append(header, 1, 2); // channels
  append(header, sample_rate_, 4);
  append(header, 2 * sample_rate_, 4); // bytes a second
  append(header, 2, 2); // bytes a sample
  append(header, 16, 2); // bits a sample
  header += "data";
  append(header, std::min<uint64_t>(data_bytes, UINT32_MAX), 4);
  file_.write(header);
}

void AudioWriter::write(const float* pcm, size_t count) {
  block_.clear();
  for (size_t i = 0; i < count; ++i) {
    if (format_ == AudioFormat::Float32) {
      uint32_t bits;
      std::memcpy(&bits, pcm + i, sizeof(bits));
      append(block_, bits, 4);
    } else {
      append(
          block_,
          std::lrint(std::clamp(pcm[i] * 32768.0f, -32768.0f, 32767.0f)),
          2);
    }
  }
  file_.write(block_);
  data_bytes_ += block_.size();
}

OutputFile* AudioWriter::finish() {
  if (file_.rewind()) {
    write_header(data_bytes_);
  }
  return &file_;
}

} // namespace moshi::cli
