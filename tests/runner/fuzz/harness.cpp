/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "harness.h"

#include <cstdint>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Set for the seeds: once a format changes, stale ones would test nothing.
  static const bool valid = std::getenv("MOSHI_FUZZ_VALID") != nullptr;
  const bool taken = parse({reinterpret_cast<const char*>(data), size});
  REQUIRE(taken || !valid);
  return 0;
}
