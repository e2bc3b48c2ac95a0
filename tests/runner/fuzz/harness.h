/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

/// A broken promise ends the process, so that libFuzzer keeps the input.
#define REQUIRE(condition)                                                 \
  do {                                                                     \
    if (!(condition)) {                                                    \
      std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                        \
    }                                                                      \
  } while (false)

/// Each target defines it. Returns whether the parser took the input.
bool parse(std::string_view input);

/// In the working folder, which the target has to itself.
inline std::string write_file(const std::string& name, std::string_view bytes) {
  unlink(name.c_str()); // ext4 syncs a file that is truncated and written again
  FILE* const file = std::fopen(name.c_str(), "wb");
  REQUIRE(file != nullptr);
  REQUIRE(
      bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file) == 1);
  REQUIRE(std::fclose(file) == 0);
  return name;
}
