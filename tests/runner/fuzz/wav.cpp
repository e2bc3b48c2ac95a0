/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <cmath>
#include <vector>

#include "cli/audio_reader.h"
#include "cli/failure.h"
#include "harness.h"

using namespace moshi::cli;

namespace {

std::vector<float> read_all(const std::string& path, size_t block) {
  AudioReader reader(path, AudioFormat::Wav);
  std::vector<float> all, pcm(block);
  while (const size_t count = reader.read(pcm.data(), block)) {
    all.insert(all.end(), pcm.begin(), pcm.begin() + count);
  }
  return all;
}

} // namespace

bool parse(std::string_view input) {
  const std::string path = write_file("input.wav", input);
  try {
    const std::vector<float> pcm = read_all(path, 1920);
    REQUIRE(pcm.size() < input.size());
    for (const float sample : pcm) {
      REQUIRE(std::fabs(sample) <= 32);
    }
    REQUIRE(read_all(path, 7) == pcm);
    return true;
  } catch (const Failure& failure) {
    REQUIRE(std::string_view(failure.what()).find(path) == 0);
    return false;
  }
}
