/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <vector>

#include "core/codec.h"
#include "core/language_model.h"
#include "core/manifest.h"
#include "core/programs.h"
#include "core/threads.h"
#include "core/transcript.h"
#include "moshi.h"

namespace moshi {

/// One stream through one bundle: the generation loop. moshi.h documents it.
class Session {
 public:
  Session(Manifest manifest, const moshi_options& options);

  Error load();

  Error push(const float* pcm, size_t count);
  void finish();
  Result<moshi_status> pull(float* pcm, size_t capacity, moshi_output& output);
  void reset();

  Error encode(const float* pcm, int32_t* codes);
  Error decode(const int32_t* codes, float* pcm);
  Error score(
      const int32_t* input_codes,
      const LanguageModel::Forcing& forcing);

  moshi_info info() const;
  const moshi_stats& stats() const {
    return stats_;
  }

 private:
  enum class Phase {
    Listening,
    Draining, // the input has ended, and some may still be queued
    Tail, // a translation is catching up
    Closing, // only the last word is left
    Over,
  };

  void settle_phase();
  Error read_frame();
  Error run_frame(moshi_output& output);
  void count_frame(const moshi_times& times);

  size_t queued() const {
    return input_.size() - input_read_;
  }

  const Manifest manifest_;
  const moshi_options options_;
  ThreadLease threads_; // before the programs, which must go first
  Programs programs_;
  Codec codec_;
  LanguageModel model_;
  Transcript transcript_;

  std::vector<float> input_;
  size_t input_read_ = 0;
  std::vector<int32_t> input_codes_;
  const float* output_ = nullptr;
  size_t output_left_ = 0;

  Phase phase_ = Phase::Listening;
  int64_t tail_frames_ = 0;
  int64_t output_frames_ = 0;
  moshi_stats stats_{};
};

} // namespace moshi
