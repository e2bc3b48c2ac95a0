/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// moshi_tests BUNDLE

#include <cstdio>

#include "check.h"

int main(int argc, char** argv) {
  testing::bundle = argc > 1 ? argv[1] : "";
  int failed = 0;
  for (const auto& [name, test] : testing::tests) {
    try {
      test();
      std::printf("ok %s\n", name.c_str());
    } catch (const std::exception& error) {
      std::printf("FAILED %s: %s\n", name.c_str(), error.what());
      ++failed;
    }
  }
  return failed > 0;
}
