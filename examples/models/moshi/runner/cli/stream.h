/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <memory>

#include "cli/flags.h"
#include "cli/signals.h"
#include "moshi.h"

namespace moshi::cli {

using SessionPtr = std::unique_ptr<moshi_session, void (*)(moshi_session*)>;

/// With the voice and the prompt set.
SessionPtr open_session(const Flags& flags, moshi_info& info);

/// Streams each input through the bundle to its outputs. Throws Failure.
void run_stream(const Flags& flags);

} // namespace moshi::cli
