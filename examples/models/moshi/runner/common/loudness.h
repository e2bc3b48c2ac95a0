/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace moshi {

constexpr double kLoudest = 32; // where full scale is 1

/// One NaN or overflow would stay in the encoder's state for good.
inline float tame(double sample) {
  return static_cast<float>(
      std::isfinite(sample) ? std::clamp(sample, -kLoudest, kLoudest) : 0);
}

/// Scales `pcm` to an integrated loudness of `lufs`, by ITU-R BS.1770. A
/// recording that is all below -70 LUFS is left as it is.
void set_loudness(std::vector<float>& pcm, int sample_rate, double lufs);

} // namespace moshi
