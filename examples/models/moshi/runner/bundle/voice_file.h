/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <string>
#include <vector>

#include "common/error.h"

namespace moshi {

/// The `speaker_wavs` tensor of a safetensors file, as [dim, frames].
Result<std::vector<float>>
read_voice_file(const std::string& path, int dim, int max_frames);

} // namespace moshi
