/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "cli/audio_reader.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "cli/failure.h"
#include "common/loudness.h"

namespace moshi::cli {
namespace {

constexpr uint32_t kPcm = 1, kFloat = 3, kExtensible = 0xFFFE;
constexpr size_t kBlockBytes = 1 << 16; // no less than one sample of any file

bool is(const uint8_t* bytes, const char* tag) {
  return std::memcmp(bytes, tag, 4) == 0;
}

bool starts_wav(const uint8_t* bytes) {
  return (is(bytes, "RIFF") || is(bytes, "RIFX") || is(bytes, "RF64") ||
          is(bytes, "BW64")) &&
      is(bytes + 8, "WAVE");
}

/// What programs that write to a pipe give as the length: about 2 or 4 GB.
bool stands_for_unknown(uint64_t size) {
  return (size >= 0x7FFF0000 && size <= 0x80000100) || size >= 0xFFFF0000;
}

} // namespace

AudioReader::AudioReader(const std::string& path, AudioFormat format)
    : name_(path == "-" ? "stdin" : path) {
  if (path != "-") {
    owned_.reset(file_ = std::fopen(path.c_str(), "rb"));
    if (file_ == nullptr) {
      throw Failure("cannot read " + path + ": " + std::strerror(errno));
    }
  }
  if (format == AudioFormat::Wav) {
    read_header();
  } else {
    is_float_ = format == AudioFormat::Float32;
    sample_bytes_ = is_float_ ? 4 : 2;
  }
}

void AudioReader::refuse(const std::string& problem) const {
  throw Failure(
      name_ + " " + problem +
      "; convert it (ffmpeg -i IN -ar 24000 -ac 1 OUT.wav), or give "
      "--input_format for raw samples");
}

void AudioReader::require_rate(int sample_rate) const {
  if (sample_rate_ != 0 && sample_rate_ != static_cast<uint32_t>(sample_rate)) {
    const std::string wanted = std::to_string(sample_rate);
    throw Failure(
        name_ + " is at " + std::to_string(sample_rate_) +
        " Hz, and the model needs " + wanted +
        "; convert it (ffmpeg -i IN -ar " + wanted + " -ac 1 OUT.wav)");
  }
}

bool AudioReader::is_live() const {
  struct stat status;
  return fstat(fileno(file_), &status) == 0 && !S_ISREG(status.st_mode);
}

/// Reads into block_, short of `count` only at the end of the file.
size_t AudioReader::fill(size_t count) {
  block_.resize(kBlockBytes);
  const size_t got =
      input_ended ? 0 : std::fread(block_.data(), 1, count, file_);
  if (std::ferror(file_) && !input_ended) {
    throw Failure("cannot read " + name_ + ": " + std::strerror(errno));
  }
  position_ += got;
  return got;
}

/// Skips if `bytes` is null, by reading, since a pipe cannot seek.
void AudioReader::take(uint8_t* bytes, uint64_t count) {
  while (count > 0) {
    const auto part =
        static_cast<size_t>(std::min<uint64_t>(count, kBlockBytes));
    if (fill(part) < part) {
      refuse(position_ == 0 ? "is empty" : "ends before its WAV header does");
    }
    bytes = bytes ? std::copy_n(block_.data(), part, bytes) : nullptr;
    count -= part;
  }
}

uint64_t AudioReader::number(const uint8_t* bytes, uint32_t count) const {
  uint64_t value = 0;
  for (uint32_t i = 0; i < count; ++i) {
    value = value << 8 | bytes[big_endian_ ? i : count - 1 - i];
  }
  return value;
}

void AudioReader::read_header() {
  uint8_t head[16];
  take(head, 12);
  if (!starts_wav(head)) {
    refuse("is not a WAV file");
  }
  big_endian_ = is(head, "RIFX");
  const uint64_t whole = number(head + 4, 4);
  uint64_t long_size = 0;
  for (take(head, 8); !is(head, "data"); take(head, 8)) {
    const auto size = static_cast<uint32_t>(number(head + 4, 4));
    if (is(head, "fmt ")) {
      read_format(size);
    } else if (is(head, "ds64") && size >= 16) {
      take(head, 16);
      long_size = number(head + 8, 8);
      take(nullptr, size - 16);
    } else {
      take(nullptr, size);
    }
    take(nullptr, size & 1);
  }
  if (sample_bytes_ == 0) {
    refuse("has no format chunk before its data");
  }
  const uint64_t size = number(head + 4, 4);
  if (size != 0 && !stands_for_unknown(size)) {
    bytes_left_ = size;
  } else if (long_size != 0) {
    bytes_left_ = long_size;
  } else if (size == 0 && 8 + whole > position_ && !stands_for_unknown(whole)) {
    // 0 stands for unknown too, unless the writer knew that something follows.
    expect_tags();
    bytes_left_ = 0;
  }
}

void AudioReader::expect_tags() {
  const auto printable = [](uint8_t byte) {
    return byte >= ' ' && byte <= '~';
  };
  const size_t got = fill(8);
  if (got > 0 &&
      (got < 8 || !std::all_of(&block_[0], &block_[4], printable) ||
       number(&block_[4], 4) >= 1 << 24)) {
    refuse("has samples, though its header says that it has none");
  }
}

void AudioReader::read_format(uint32_t size) {
  uint8_t format[28] = {};
  const uint32_t used = std::min<uint32_t>(size, sizeof(format));
  take(format, used);
  take(nullptr, size - used);
  uint64_t tag = number(format, 2);
  tag = tag == kExtensible ? number(format + 24, 4) : tag;
  channels_ = static_cast<uint32_t>(number(format + 2, 2));
  sample_rate_ = static_cast<uint32_t>(number(format + 4, 4));
  const auto bits = static_cast<uint32_t>(number(format + 14, 2));
  sample_bytes_ = (bits + 7) / 8;
  is_float_ = tag == kFloat;
  if (is_float_ ? bits != 32 && bits != 64
                : tag != kPcm || bits < 1 || bits > 64) {
    refuse("holds neither PCM nor float samples");
  }
  if (channels_ == 0 || sample_rate_ == 0 ||
      number(format + 12, 2) != channels_ * sample_bytes_) {
    refuse("has a header whose sizes do not agree");
  }
}

/// Tames each channel, so that a NaN in one does not silence the others.
float AudioReader::decode(const uint8_t* bytes) const {
  const uint64_t bits = number(bytes, sample_bytes_);
  if (is_float_ && sample_bytes_ == 8) {
    double value;
    std::memcpy(&value, &bits, sizeof(value));
    return tame(value);
  }
  const auto word =
      static_cast<uint32_t>(bits << (64 - 8 * sample_bytes_) >> 32);
  if (is_float_) {
    float value;
    std::memcpy(&value, &word, sizeof(value));
    return tame(value);
  }
  // 8-bit samples alone are unsigned.
  const uint32_t flip = sample_bytes_ == 1 ? 0x80000000 : 0;
  return static_cast<float>(static_cast<int32_t>(word ^ flip)) * 0x1p-31f;
}

size_t AudioReader::read(float* pcm, size_t count) {
  const size_t stride = channels_ * sample_bytes_;
  size_t done = 0;
  while (const auto wanted = static_cast<size_t>(std::min<uint64_t>(
             {count - done, kBlockBytes / stride, bytes_left_ / stride}))) {
    const bool raw_start = position_ == 0;
    const size_t got = fill(wanted * stride) / stride;
    if (raw_start && position_ >= 12 && starts_wav(block_.data())) {
      throw Failure(name_ + " is a WAV file, so leave out --input_format");
    }
    for (size_t i = 0; i < got; ++i) {
      float sum = 0;
      for (size_t channel = 0; channel < channels_; ++channel) {
        sum += decode(&block_[i * stride + channel * sample_bytes_]);
      }
      pcm[done++] = sum / static_cast<float>(channels_);
    }
    if (got < wanted) {
      truncated_ = bytes_left_ != kUnknown && !input_ended;
      bytes_left_ = 0;
    } else if (bytes_left_ != kUnknown) {
      bytes_left_ -= got * stride;
    }
  }
  return done;
}

} // namespace moshi::cli
