/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include "kernels/linear.h"

// The `moshi::` operators. Each checks its arguments, so that a damaged program
// cannot lead a kernel outside its tensors.

namespace moshi {

/// For this thread's later calls of moshi::linear. Null ends it.
void observe_inputs(InputObserver* observer);

/// Makes them known to ExecuTorch. False on failure.
bool register_operators();

} // namespace moshi
