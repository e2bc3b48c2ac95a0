/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "tasks/persona.h"

namespace moshi {

Persona::Persona(Engine& engine)
    : Listening(engine), forced_(1 + manifest_.output_codebooks) {}

void Persona::reset() {
  Listening::reset();
  heard_ = manifest_.prompt->tone;
}

int64_t Persona::voice_frames() const {
  return static_cast<int64_t>(voice_.size()) / manifest_.output_codebooks;
}

int64_t Persona::prompt_frames() const {
  return voice_frames() + 2 * manifest_.prompt->gap_frames +
      static_cast<int64_t>(role_.size());
}

int32_t Persona::prompt_token(size_t stream, int64_t frame) const {
  if (frame >= prompt_frames()) {
    return kSampled;
  }
  if (stream == 0) {
    const auto index = static_cast<size_t>(
        frame - voice_frames() - manifest_.prompt->gap_frames);
    return index < role_.size() ? role_[index] : manifest_.pad;
  }
  return frame >= 0 && frame < voice_frames()
      ? voice_[frame * manifest_.output_codebooks + stream - 1]
      : manifest_.prompt->silence[stream - 1];
}

bool Persona::has_own_frame() const {
  return engine_.model->position() + 1 < prompt_frames();
}

Error Persona::run_frame(moshi_output& output) {
  const bool prompting = has_own_frame();
  LanguageModel& model = *engine_.model;
  for (size_t stream = 0; stream < forced_.size(); ++stream) {
    forced_[stream] =
        prompt_token(stream, model.position() + 1 - manifest_.delays[stream]);
  }
  const Result<int32_t> text = model.think(heard_.data(), output.times);
  MOSHI_TRY(text.error());
  const Result<const int32_t*> tokens = model.speak(
      forced_[0] == kSampled ? *text : forced_[0], &forced_[1], output.times);
  MOSHI_TRY(tokens.error());
  if (!prompting) {
    // As in NVIDIA's loop, a frame of input is read by the next step.
    MOSHI_TRY(encode(output));
    heard_ = codes_;
    output.tokens = *tokens;
  }
  return Error::Ok;
}

} // namespace moshi
