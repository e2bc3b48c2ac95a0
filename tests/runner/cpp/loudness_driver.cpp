/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Copies floats from stdin to stdout, at the given sample rate and LUFS.

#include <cstdio>
#include <cstdlib>

#include "common/loudness.h"

int main(int, char** argv) {
  std::vector<float> pcm;
  for (float sample; std::fread(&sample, sizeof(sample), 1, stdin) == 1;) {
    pcm.push_back(sample);
  }
  moshi::set_loudness(pcm, std::atoi(argv[1]), std::atof(argv[2]));
  std::fwrite(pcm.data(), sizeof(float), pcm.size(), stdout);
}
