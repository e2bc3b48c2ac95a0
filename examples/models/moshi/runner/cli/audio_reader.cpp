/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "cli/audio_reader.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "cli/failure.h"

namespace moshi::cli {
namespace {

constexpr uint32_t kPcm = 1, kFloat = 3, kExtensible = 0xFFFE;
constexpr uint32_t kMaxChannels = 64;

uint64_t little_endian(const uint8_t* bytes, int count) {
  uint64_t value = 0;
  while (count-- > 0) {
    value = value << 8 | bytes[count];
  }
  return value;
}

bool is(const uint8_t* bytes, const char* tag) {
  return std::memcmp(bytes, tag, 4) == 0;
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

/// Skips if `bytes` is null, by reading, since a pipe cannot seek.
void AudioReader::take(uint8_t* bytes, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const int byte = std::fgetc(file_);
    if (byte == EOF) {
      if (std::ferror(file_)) {
        throw Failure("cannot read " + name_ + ": " + std::strerror(errno));
      }
      refuse("ends before its WAV header does");
    }
    if (bytes != nullptr) {
      bytes[i] = static_cast<uint8_t>(byte);
    }
  }
}

void AudioReader::read_header() {
  uint8_t head[16];
  take(head, 12);
  if (!(is(head, "RIFF") || is(head, "RF64")) || !is(head + 8, "WAVE")) {
    refuse("is not a WAV file");
  }
  for (take(head, 8); !is(head, "data"); take(head, 8)) {
    const auto size = static_cast<uint32_t>(little_endian(head + 4, 4));
    if (is(head, "fmt ")) {
      read_format(size);
    } else if (is(head, "ds64") && size >= 16) {
      take(head, 16);
      const uint64_t length = little_endian(head + 8, 8);
      bytes_left_ = length == 0 ? kUnknown : length;
      take(nullptr, size - 16);
    } else {
      take(nullptr, size);
    }
    take(nullptr, size & 1);
  }
  if (sample_bytes_ == 0) {
    refuse("has no format chunk before its data");
  }
  // A program that writes to a pipe puts 0 or a huge length here.
  const uint64_t size = little_endian(head + 4, 4);
  if (size != 0 && size < 0x7FFF0000) {
    bytes_left_ = size;
  }
}

void AudioReader::read_format(uint32_t size) {
  uint8_t format[26] = {};
  const uint32_t used = std::min<uint32_t>(size, sizeof(format));
  take(format, used);
  take(nullptr, size - used);
  uint64_t tag = little_endian(format, 2);
  tag = tag == kExtensible ? little_endian(format + 24, 2) : tag;
  channels_ = static_cast<uint32_t>(little_endian(format + 2, 2));
  sample_rate_ = static_cast<uint32_t>(little_endian(format + 4, 4));
  sample_bytes_ = static_cast<uint32_t>(little_endian(format + 14, 2) + 7) / 8;
  is_float_ = tag == kFloat;
  const bool known = is_float_
      ? sample_bytes_ == 4 || sample_bytes_ == 8
      : tag == kPcm && sample_bytes_ >= 1 && sample_bytes_ <= 4;
  if (!known || channels_ == 0 || channels_ > kMaxChannels ||
      sample_rate_ == 0 ||
      little_endian(format + 12, 2) != channels_ * sample_bytes_) {
    refuse("holds neither PCM nor float samples");
  }
}

float AudioReader::decode(const uint8_t* bytes) const {
  const uint64_t bits = little_endian(bytes, static_cast<int>(sample_bytes_));
  if (sample_bytes_ == 8) {
    double value;
    std::memcpy(&value, &bits, sizeof(value));
    return static_cast<float>(std::clamp(value, -1e30, 1e30));
  }
  const auto word = static_cast<uint32_t>(bits << (32 - 8 * sample_bytes_));
  if (is_float_) {
    float value;
    std::memcpy(&value, &word, sizeof(value));
    return value;
  }
  // 8-bit samples alone are unsigned.
  const uint32_t flip = sample_bytes_ == 1 ? 0x80000000 : 0;
  return static_cast<float>(static_cast<int32_t>(word ^ flip)) * 0x1p-31f;
}

size_t AudioReader::read(float* pcm, size_t count) {
  const size_t stride = channels_ * sample_bytes_;
  const auto wanted =
      static_cast<size_t>(std::min<uint64_t>(count, bytes_left_ / stride));
  block_.resize(count * stride);
  const size_t got = std::fread(block_.data(), stride, wanted, file_);
  if (std::ferror(file_)) {
    throw Failure("cannot read " + name_ + ": " + std::strerror(errno));
  }
  if (bytes_left_ != kUnknown) {
    truncated_ |= got < wanted;
    bytes_left_ -= got * stride;
  }
  for (size_t i = 0; i < got; ++i) {
    float sum = 0;
    for (size_t channel = 0; channel < channels_; ++channel) {
      sum += decode(&block_[i * stride + channel * sample_bytes_]);
    }
    pcm[i] = sum / static_cast<float>(channels_);
  }
  return got;
}

} // namespace moshi::cli
