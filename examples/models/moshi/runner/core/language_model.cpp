/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/language_model.h"

#include <algorithm>
#include <string>

#include "core/stopwatch.h"

namespace moshi {
namespace {

Sampler make_sampler(
    int count,
    const Sampling& defaults,
    float temperature,
    int top_k) {
  return Sampler(
      count,
      temperature < 0 ? defaults.temperature : temperature,
      top_k < 0 ? defaults.top_k : top_k);
}

} // namespace

LanguageModel::LanguageModel(
    const Manifest& manifest,
    const moshi_options& options)
    : manifest_(manifest),
      seed_(options.seed),
      random_(seed_),
      text_sampler_(make_sampler(
          manifest.text_card,
          manifest.text_sampling,
          options.text_temperature,
          options.text_top_k)),
      audio_sampler_(make_sampler(
          manifest.card,
          manifest.audio_sampling,
          options.temperature,
          options.top_k)),
      delays_(manifest),
      sampled_(1 + manifest.output_codebooks),
      frame_(sampled_.size()),
      depth_(manifest.output_codebooks) {}

Error LanguageModel::bind(const Programs& programs) {
  MOSHI_TRY(programs.find("temporal", temporal_));
  MOSHI_TRY(programs.find("tokens", manifest_.delays.size(), tokens_));
  MOSHI_TRY(programs.find("temporal_step", 1, temporal_step_));
  MOSHI_TRY(programs.find("hidden", manifest_.dim, hidden_));
  MOSHI_TRY(programs.find("text_logits", manifest_.text_card, text_logits_));
  for (size_t i = 0; i < depth_.size(); ++i) {
    MOSHI_TRY(programs.find("depth_" + std::to_string(i), depth_[i]));
  }
  MOSHI_TRY(programs.find("depth_token", 1, depth_token_));
  MOSHI_TRY(programs.find("depth_step", 1, depth_step_));
  return programs.find("audio_logits", manifest_.card, audio_logits_);
}

void LanguageModel::reseed() {
  random_.seed(seed_);
}

Result<const int32_t*> LanguageModel::step(
    const int32_t* input_codes,
    moshi_times& times,
    const Forcing* forcing) {
  float* kept_logits = forcing ? forcing->logits : nullptr;
  const auto choose =
      [&](size_t stream, Sampler& sampler, const float* logits, int count) {
        if (forcing) {
          kept_logits = std::copy_n(logits, count, kept_logits);
        }
        sampled_[stream] =
            forcing ? forcing->chosen[stream] : sampler.sample(logits, random_);
      };

  Stopwatch watch;
  delays_.begin(*temporal_step_, input_codes, tokens_);
  MOSHI_TRY(temporal_.run());
  if (forcing) {
    std::copy_n(hidden_, manifest_.dim, forcing->hidden);
  }
  choose(0, text_sampler_, text_logits_, manifest_.text_card);
  times.temporal += watch.lap();

  for (size_t i = 0; i < depth_.size(); ++i) {
    *depth_token_ = sampled_[i];
    *depth_step_ = static_cast<int64_t>(i);
    MOSHI_TRY(depth_[i].run());
    choose(i + 1, audio_sampler_, audio_logits_, manifest_.card);
  }
  times.depth += watch.lap();

  const bool ready =
      delays_.end((*temporal_step_)++, sampled_.data(), frame_.data());
  return static_cast<const int32_t*>(ready ? frame_.data() : nullptr);
}

} // namespace moshi
