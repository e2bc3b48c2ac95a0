/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "cli/flags.h"

namespace moshi::cli {

/// Reads WAV or raw PCM from a file or a pipe, as mono floats. Throws Failure.
class AudioReader {
 public:
  /// "-" is stdin.
  AudioReader(const std::string& path, AudioFormat format);

  /// Fails, saying how to convert, if a WAV file has another rate.
  void require_rate(int sample_rate) const;

  /// Fills `pcm`, short of `count` only at the end. Channels are averaged.
  size_t read(float* pcm, size_t count);

  /// Whether it is a pipe or a device, and not a file.
  bool is_live() const;

  /// Whether the file ended before the length in its header.
  bool truncated() const {
    return truncated_;
  }

 private:
  static constexpr uint64_t kUnknown = UINT64_MAX;

  void read_header();
  void read_format(uint32_t size);
  void expect_tags();
  size_t fill(size_t count);
  void take(uint8_t* bytes, uint64_t count);
  uint64_t number(const uint8_t* bytes, uint32_t count) const;
  float decode(const uint8_t* bytes) const;
  [[noreturn]] void refuse(const std::string& problem) const;

  std::string name_;
  std::unique_ptr<FILE, int (*)(FILE*)> owned_{nullptr, std::fclose};
  FILE* file_ = stdin;
  uint32_t sample_rate_ = 0;
  uint32_t channels_ = 1;
  uint32_t sample_bytes_ = 0;
  bool is_float_ = false;
  bool big_endian_ = false;
  uint64_t position_ = 0;
  uint64_t bytes_left_ = kUnknown;
  bool truncated_ = false;
  std::vector<uint8_t> block_;
};

} // namespace moshi::cli
