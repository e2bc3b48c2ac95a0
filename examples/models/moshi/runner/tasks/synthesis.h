/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <vector>

#include "tasks/script.h"
#include "tasks/task.h"

namespace moshi {

/// Text to speech. On each step the model only chooses between a pad and the
/// next word, whose tokens are then fed to it one a step.
class Synthesis : public Task {
 public:
  explicit Synthesis(Engine& engine);

  void reset() override;
  Error finish() override;
  Result<moshi_status> status() const override;
  Result<bool> run(moshi_output& output) override;
  Result<Script*> script() override;

  moshi_voice voice_kind() const override {
    return manifest_.voice ? MOSHI_VOICE_FILES : MOSHI_VOICE_AUDIO;
  }
  void set_voice(std::vector<int32_t> codes) override;

 private:
  /// The text token to feed, given the one that the model chose.
  int32_t next_text(int32_t chosen, moshi_output& output);

  /// Moves on to the next entry. True if the model is to be told of a new word.
  bool advance(moshi_output& output);

  int32_t next_word_token();
  void force_audio();

  bool may_advance() const {
    return fed_ == entry_.tokens.size() && forced_pads_ == 0;
  }

  Script script_;
  std::vector<int32_t>
      prefix_; // the voice's codes, which the model speaks first
  int64_t prefix_frames_ = 0;
  std::vector<int32_t> forced_;

  Script::Entry entry_;
  Script::Entry spoken_; // holds the word last reported
  double entry_start_ = 0;
  size_t fed_ = 0; // of the entry's tokens
  int64_t forced_pads_ = 0;
  int64_t allowed_pads_ = 0;
  int64_t end_step_ = -1;
};

} // namespace moshi
