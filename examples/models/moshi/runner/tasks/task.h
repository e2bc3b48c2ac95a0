/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <memory>
#include <vector>

#include "core/engine.h"
#include "moshi.h"

namespace moshi {

/// A policy over the engine: what goes into each step, and when a stream ends.
/// Whatever a task does not override is refused, saying what to export.
class Task {
 public:
  explicit Task(Engine& engine) : engine_(engine), manifest_(engine.manifest) {}
  virtual ~Task() = default;

  /// Goes with Engine::reset.
  virtual void reset() = 0;

  virtual Error finish() = 0;

  /// MOSHI_OK if `run` has something to do.
  virtual Result<moshi_status> status() const = 0;

  /// Fills in everything but the audio, which is the decoding of its tokens.
  /// False if what it did was no frame of the stream, as in a prompt.
  virtual Result<bool> run(moshi_output& output) = 0;

  /// Whether a limit ended the stream, and not the model.
  virtual bool capped() const {
    return false;
  }

  virtual Error push(const float* /*pcm*/, size_t /*count*/) {
    return fail(
        Error::NotSupported,
        "this is a %s bundle, which takes text; for audio in, export an STT "
        "model, Hibiki or Moshi",
        manifest_.task_name.c_str());
  }

  /// Where text goes, or an error.
  virtual Result<class Script*> script() {
    return fail(
        Error::NotSupported,
        "this is a %s bundle, which takes audio; to speak a text, export "
        "kyutai/tts-1.6b-en_fr or kyutai/tts-0.75b-en-public",
        manifest_.task_name.c_str());
  }

  virtual moshi_voice voice_kind() const {
    return MOSHI_VOICE_NONE;
  }

  /// For MOSHI_VOICE_AUDIO: a recording's codes. A reset follows.
  virtual void set_voice(std::vector<int32_t> /*codes*/) {}

  /// For a manifest with a prompt. A reset follows.
  virtual void set_prompt(std::vector<int32_t> /*tokens*/) {}

 protected:
  Engine& engine_;
  const Manifest& manifest_;
};

/// `engine` must be open.
std::unique_ptr<Task> make_listening(Engine& engine);
std::unique_ptr<Task> make_synthesis(Engine& engine);

} // namespace moshi
