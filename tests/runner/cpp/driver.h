/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdlib>

#include <executorch/runtime/platform/runtime.h>

#include "kernels/processor.h"

/// Starts the runtime on that instruction set, or exits with 77.
inline void start_on(const char* instruction_set) {
  setenv("MOSHI_KERNELS", instruction_set, 1);
  if (moshi::refused_instruction_set() != nullptr) {
    std::exit(77);
  }
  executorch::runtime::runtime_init();
}
