/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <stdexcept>

#include "moshi.h"

namespace moshi::cli {

/// Ends the program with its message, once unfinished outputs are removed.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline moshi_status checked(moshi_status status) {
  if (status < 0) {
    throw Failure(moshi_last_error());
  }
  return status;
}

} // namespace moshi::cli
