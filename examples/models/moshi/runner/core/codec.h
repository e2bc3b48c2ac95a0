/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>

#include "core/manifest.h"
#include "core/programs.h"

namespace moshi {

/// Mimi, a frame a call. Its state is in the Programs' buffers.
class Codec {
 public:
  explicit Codec(const Manifest& manifest) : manifest_(manifest) {}

  Error bind(const Programs& programs);

  /// Encodes `count` samples, padded with silence to a frame.
  Error encode(const float* pcm, size_t count, int32_t* codes);

  /// The frame's samples, which last until the next call.
  Result<const float*> decode(const int32_t* codes);

 private:
  const Manifest& manifest_;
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
