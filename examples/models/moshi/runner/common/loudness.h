/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <algorithm>
#include <cmath>

namespace moshi {

constexpr double kLoudest = 32; // where full scale is 1

/// One NaN or overflow would stay in the encoder's state for good.
inline float tame(double sample) {
  return static_cast<float>(
      std::isfinite(sample) ? std::clamp(sample, -kLoudest, kLoudest) : 0);
}

} // namespace moshi
