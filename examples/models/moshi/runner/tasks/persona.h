/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <utility>
#include <vector>

#include "tasks/listening.h"

namespace moshi {

/// PersonaPlex: a dialogue after a prompt. In the prompt the model speaks the
/// voice recording, is silent, writes its role, and is silent again, while the
/// user's stream holds a tone.
class Persona : public Listening {
 public:
  explicit Persona(Engine& engine);

  void reset() override;

  moshi_voice voice_kind() const override {
    return MOSHI_VOICE_AUDIO;
  }
  void set_voice(std::vector<int32_t> codes) override {
    voice_ = std::move(codes);
  }
  void set_prompt(std::vector<int32_t> tokens) override {
    role_ = std::move(tokens);
  }

 private:
  bool has_own_frame() const override;
  Error run_frame(moshi_output& output) override;
  int64_t voice_frames() const;
  int64_t prompt_frames() const;

  /// Stream 0 is the text. kSampled outside the prompt.
  int32_t prompt_token(size_t stream, int64_t frame) const;

  std::vector<int32_t> voice_;
  std::vector<int32_t> role_;
  std::vector<int32_t> heard_;
  std::vector<int32_t> forced_;
};

} // namespace moshi
