/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>

#include "bundle/manifest.h"

namespace moshi {

/// Whether this process could take that much more. Nothing is kept or touched.
bool has_room(int64_t mapped, int64_t unshared);

/// What that many threads reserve.
int64_t stack_bytes(int threads);

/// The error, with how much the bundle needs.
Error out_of_memory(const Manifest& manifest, int threads);

} // namespace moshi
