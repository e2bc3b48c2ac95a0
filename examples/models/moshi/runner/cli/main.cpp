/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <cstdio>
#include <exception>
#include <new>

#include "cli/commands.h"
#include "cli/failure.h"

int main(int argc, char** argv) {
  using namespace moshi::cli;

  catch_signals();
  try {
    const Flags flags = parse_flags(argc, argv);
    if (flags.help) {
      std::fputs(kUsage, stdout);
    } else if (flags.version) {
      std::printf("moshi_runner %s\n", moshi_version());
    } else if (flags.check) {
      checked(moshi_check_bundle(flags.model_path.c_str()));
      std::puts("No damage was found.");
    } else if (flags.bench) {
      run_bench(flags);
    } else {
      run_stream(flags);
    }
    return 0;
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
    return 1;
  } catch (const std::exception& error) {
    std::fprintf(
        stderr, "error: %s\n", interrupted ? "interrupted" : error.what());
    return interrupted ? 130 : 1;
  }
}
