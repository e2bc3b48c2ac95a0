/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <vector>

#include "bundle/manifest.h"
#include "core/stream_programs.h"
#include "kernels/ring_attention.h"

namespace moshi {

/// The keys and values that cross-attention reads, computed once a voice.
class VoiceCache {
 public:
  Error bind(const Manifest& manifest, const Programs& programs);

  /// One embedding [dim, frames] for each speaker, all of the same length.
  Error fill(const std::vector<std::vector<float>>& speakers);

  bool empty() const {
    return *length_ == 0;
  }

 private:
  VoiceSpec spec_{};
  size_t layer_width_ = 0; // keys and values
  Stage projection_;
  std::vector<RingAttention> layers_;
  float* rows_ = nullptr;
  float* present_ = nullptr;
  float* position_ = nullptr;
  float* keys_values_ = nullptr;
  int64_t* length_ = nullptr;
};

} // namespace moshi
