/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include "cli/flags.h"

namespace moshi::cli {

/// Times the bundle, as docs/performance.md describes. Throws Failure.
void run_bench(const Flags& flags);

} // namespace moshi::cli
