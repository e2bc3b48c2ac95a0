/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "tasks/task.h"

#include "tasks/listening.h"
#include "tasks/persona.h"
#include "tasks/synthesis.h"

namespace moshi {

Error Task::push(const float*, size_t) {
  return fail(
      Error::NotSupported,
      "this is a %s bundle, which takes text; for audio in, export an STT "
      "model, Hibiki or Moshi",
      manifest_.task_name.c_str());
}

Result<Script*> Task::script() {
  return fail(
      Error::NotSupported,
      "this is a %s bundle, which takes audio; to speak a text, export "
      "kyutai/tts-1.6b-en_fr or kyutai/tts-0.75b-en-public",
      manifest_.task_name.c_str());
}

std::unique_ptr<Task> make_task(Engine& engine) {
  if (engine.manifest.prompt) {
    return std::make_unique<Persona>(engine);
  }
  switch (engine.manifest.task) {
    case TaskKind::Translation:
      return std::make_unique<Translation>(engine);
    case TaskKind::Transcription:
      return std::make_unique<Transcription>(engine);
    case TaskKind::Synthesis:
      return std::make_unique<Synthesis>(engine);
    case TaskKind::Codec:
      return std::make_unique<RoundTrip>(engine);
    case TaskKind::Dialogue:
      break;
  }
  return std::make_unique<Listening>(engine);
}

} // namespace moshi
