/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"

namespace moshi::cli {

/// Absolute, with links followed. The file need not exist.
std::string resolved(const std::string& path);

/// A file that appears whole, on commit, or not at all. Stdout ("-"), pipes and
/// devices are written as they are. Throws Failure.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path, bool replace = true);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);

  /// Goes back to the start. False for a pipe, which cannot.
  bool rewind();

  /// Puts them all in place, or none. Without `replace`, if one's name is
  /// taken by then, all get a number: NAME-2.wav.
  static void commit(const std::vector<OutputFile*>& files);

  const std::string& path() const {
    return path_;
  }

 private:
  static bool put_beside(const std::vector<OutputFile*>& files, int count);
  [[noreturn]] void fail() const;

  std::string path_;
  bool replace_;
  std::string target_;
  std::string temporary_; // empty when writing in place
  FILE* file_ = stdout;
};

/// After the first Ctrl-C, which also ends the reader of a pipe, a write that
/// fails for that reason must not lose the files.
bool is_excused(int error_number);

/// Mono audio, as 16-bit WAV or raw samples.
class AudioWriter {
 public:
  AudioWriter(const std::string& path, AudioFormat format, bool replace)
      : file_(path, replace), format_(format) {}

  void start(int sample_rate);
  void write(const float* pcm, size_t count);

  /// Gives the file, ready to be committed.
  OutputFile* finish();

 private:
  void write_header(uint64_t data_bytes);

  OutputFile file_;
  AudioFormat format_;
  uint32_t sample_rate_ = 0;
  uint64_t data_bytes_ = 0;
  std::string block_;
};

} // namespace moshi::cli
