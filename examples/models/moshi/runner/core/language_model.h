/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <random>
#include <vector>

#include "core/delay_line.h"
#include "core/manifest.h"
#include "core/programs.h"
#include "core/sampler.h"
#include "moshi.h"

namespace moshi {

/// The temporal and depth transformers, with their delays and sampling.
class LanguageModel {
 public:
  /// Tokens to take in place of sampling, and where to put what was computed.
  struct Forcing {
    const int32_t* chosen;
    float* logits;
    float* hidden;
  };

  LanguageModel(const Manifest& manifest, const moshi_options& options);

  Error bind(const Programs& programs);

  /// Goes with Programs::reset, which clears the rest.
  void reseed();

  /// Reads one frame of the user's codes, and adds its time to `times`. Gives a
  /// text token and the audio codes, or null until the delays have passed.
  Result<const int32_t*> step(
      const int32_t* input_codes,
      moshi_times& times,
      const Forcing* forcing = nullptr);

 private:
  const Manifest& manifest_;
  uint64_t seed_;
  std::mt19937_64 random_;
  Sampler text_sampler_;
  Sampler audio_sampler_;
  DelayLine delays_;
  std::vector<int32_t> sampled_;
  std::vector<int32_t> frame_;

  Stage temporal_;
  std::vector<Stage> depth_;
  int64_t* tokens_ = nullptr;
  int64_t* temporal_step_ = nullptr;
  int64_t* depth_token_ = nullptr;
  int64_t* depth_step_ = nullptr;
  float* hidden_ = nullptr;
  float* text_logits_ = nullptr;
  float* audio_logits_ = nullptr;
};

} // namespace moshi
