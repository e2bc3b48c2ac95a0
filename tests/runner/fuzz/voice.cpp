/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <cmath>
#include <cstring>

#include "bundle/voice_file.h"
#include "harness.h"

bool parse(std::string_view input) {
  constexpr int kDim = 2, kMaxFrames = 8;
  const std::string path = write_file("voice.safetensors", input);
  const auto voice = moshi::read_voice_file(path, kDim, kMaxFrames);
  if (!voice.ok()) {
    REQUIRE(std::strstr(moshi::last_error(), path.c_str()) != nullptr);
    return false;
  }
  REQUIRE(!voice->empty() && voice->size() % kDim == 0);
  REQUIRE(voice->size() <= kDim * kMaxFrames);
  for (const float value : *voice) {
    REQUIRE(std::isfinite(value));
  }
  return true;
}
