/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <csignal>
#include <memory>

#include "cli/failure.h"
#include "cli/flags.h"
#include "moshi.h"

namespace moshi::cli {

/// Set by Ctrl-C or SIGTERM. Loops check it, so that outputs are cleaned up.
inline volatile std::sig_atomic_t interrupted = 0;

inline void stop_if_interrupted() {
  if (interrupted) {
    throw Failure("interrupted");
  }
}

using SessionPtr = std::unique_ptr<moshi_session, void (*)(moshi_session*)>;

/// With the voice and the prompt set.
SessionPtr open_session(const Flags& flags, moshi_info& info);

/// Streams the input through the bundle to the outputs. Throws Failure.
void run_stream(const Flags& flags);

} // namespace moshi::cli
