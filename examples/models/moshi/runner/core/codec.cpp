/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/codec.h"

#include <algorithm>

#include "common/loudness.h"

namespace moshi {

Error Codec::bind(const Programs& programs) {
  if (manifest_.input_codebooks > 0) {
    MOSHI_TRY(programs.find("encode", encoder_));
    MOSHI_TRY(programs.find("input_pcm", manifest_.frame_size, input_pcm_));
    MOSHI_TRY(
        programs.find("input_codes", manifest_.input_codebooks, input_codes_));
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

Error Codec::encode(const float* pcm, size_t count, int32_t* codes) {
  float* const end = std::transform(pcm, pcm + count, input_pcm_, tame);
  std::fill(end, input_pcm_ + manifest_.frame_size, 0.0f);
  MOSHI_TRY(encoder_.run());
  ++*encoder_step_;
  std::copy_n(input_codes_, input_codebooks(), codes);
  return Error::Ok;
}

Result<const float*> Codec::decode(const int32_t* codes) {
  std::fill_n(output_codes_, manifest_.output_codebooks, -1);
  std::copy_n(codes, codebooks_, output_codes_);
  MOSHI_TRY(decoder_.run());
  ++*decoder_step_;
  return static_cast<const float*>(output_pcm_);
}

} // namespace moshi
