/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <signal.h>

#include <cstdio>
#include <exception>

#include "cli/bench.h"
#include "cli/flags.h"
#include "cli/stream.h"

int main(int argc, char** argv) {
  using namespace moshi::cli;

  // Without SA_RESTART, so that a read that waits on a pipe stops too.
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = 1; };
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // So that a write fails instead, and unfinished outputs are removed.
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);

  try {
    const Flags flags = parse_flags(argc, argv);
    if (flags.help) {
      std::fputs(kUsage, stdout);
    } else if (flags.bench) {
      run_bench(flags);
    } else {
      run_stream(flags);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(
        stderr, "error: %s\n", interrupted ? "interrupted" : error.what());
    return interrupted ? 130 : 1;
  }
}
