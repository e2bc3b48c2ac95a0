/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <algorithm>
#include <cstdint>

#include "bundle/manifest.h"
#include "common/loudness.h"
#include "core/stream_programs.h"

namespace moshi {

/// Mimi, a frame a call. Its state is in the Programs' buffers.
class Codec {
 public:
  /// The decoder takes the first `codebooks` of those that it has.
  Codec(const Manifest& manifest, int codebooks)
      : manifest_(manifest), codebooks_(codebooks) {}

  Error bind(const Programs& programs) {
    if (manifest_.input_codebooks > 0) {
      MOSHI_TRY(programs.find("encode", encoder_));
      MOSHI_TRY(programs.find("input_pcm", manifest_.frame_size, input_pcm_));
      MOSHI_TRY(programs.find(
          "input_codes", manifest_.input_codebooks, input_codes_));
      MOSHI_TRY(programs.find("encoder_step", 1, encoder_step_));
    }
    if (manifest_.output_codebooks > 0) {
      MOSHI_TRY(programs.find("decode", decoder_));
      MOSHI_TRY(programs.find("output_pcm", manifest_.frame_size, output_pcm_));
      MOSHI_TRY(programs.find(
          "output_codes", manifest_.output_codebooks, output_codes_));
      MOSHI_TRY(programs.find("decoder_step", 1, decoder_step_));
    }
    return Error::Ok;
  }

  /// Encodes `count` samples, padded with silence to a frame.
  Error encode(const float* pcm, size_t count, int32_t* codes) {
    float* const end = std::transform(pcm, pcm + count, input_pcm_, tame);
    std::fill(end, input_pcm_ + manifest_.frame_size, 0.0f);
    MOSHI_TRY(encoder_.run());
    ++*encoder_step_;
    std::copy_n(input_codes_, input_codebooks(), codes);
    return Error::Ok;
  }

  /// The frame's samples, which last until the next call.
  Result<const float*> decode(const int32_t* codes) {
    std::fill_n(output_codes_, manifest_.output_codebooks, -1);
    std::copy_n(codes, codebooks_, output_codes_);
    MOSHI_TRY(decoder_.run());
    ++*decoder_step_;
    return static_cast<const float*>(output_pcm_);
  }

  /// As many as the decoder takes, where it decodes what was encoded.
  int input_codebooks() const {
    const bool echoed = manifest_.task == TaskKind::Codec ||
        manifest_.task == TaskKind::Synthesis;
    return echoed ? std::min(codebooks_, manifest_.input_codebooks)
                  : manifest_.input_codebooks;
  }

  int64_t bytes_per_frame(bool encoding) const {
    return (encoding ? encoder_.bytes() : 0) + decoder_.bytes();
  }

 private:
  const Manifest& manifest_;
  int codebooks_;
  Stage encoder_;
  Stage decoder_;
  float* input_pcm_ = nullptr;
  float* output_pcm_ = nullptr;
  int64_t* input_codes_ = nullptr;
  int64_t* output_codes_ = nullptr;
  int64_t* encoder_step_ = nullptr;
  int64_t* decoder_step_ = nullptr;
};

} // namespace moshi
