/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"

namespace moshi::cli {

/// One input and its outputs. A path is empty if there is no such file.
struct Job {
  std::string audio_path;
  std::string output_path;
  std::string json_path;
};

/// Throws Failure if an output would replace an input, a file of the bundle or
/// another output.
std::vector<Job> plan_jobs(const Flags& flags);

} // namespace moshi::cli
