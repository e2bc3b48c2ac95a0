/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace moshi {

Sampler::Sampler(int count, float temperature, int top_k)
    : count_(count),
      temperature_(temperature),
      top_k_(
          temperature == 0 ? 1
              : top_k == 0 ? count
                           : std::min(top_k, count)) {
  candidates_.reserve(2 * top_k_);
}

/// Leaves the best top_k_, best first. Candidates gather until there are twice
/// as many as needed, and halving them raises the bar, so that most of the
/// vocabulary costs one comparison.
void Sampler::keep_best(const float* logits) {
  const auto better = [](const Candidate& a, const Candidate& b) {
    return a.value != b.value ? a.value > b.value : a.token < b.token;
  };
  float bar = -std::numeric_limits<float>::infinity();
  const auto trim = [&] {
    if (candidates_.size() > top_k_) {
      const auto last = candidates_.begin() + (top_k_ - 1);
      std::nth_element(candidates_.begin(), last, candidates_.end(), better);
      bar = last->value;
      candidates_.resize(top_k_);
    }
  };
  candidates_.clear();
  for (int32_t token = 0; token < count_; ++token) {
    if (!(logits[token] <= bar)) {
      if (!std::isfinite(logits[token])) {
        return candidates_.clear();
      }
      candidates_.push_back({logits[token], token});
      if (candidates_.size() == 2 * top_k_) {
        trim();
      }
    }
  }
  trim();
  // nth_element's order differs between standard libraries.
  std::sort(candidates_.begin(), candidates_.end(), better);
}

int32_t Sampler::sample(const float* logits, std::mt19937_64& random) {
  keep_best(logits);
  if (candidates_.size() < 2) {
    return candidates_.empty() ? -1 : candidates_[0].token;
  }
  const float peak = candidates_[0].value;
  double total = 0;
  for (Candidate& candidate : candidates_) {
    candidate.value = std::exp((candidate.value - peak) / temperature_);
    total += candidate.value;
  }
  // Not std::uniform_real_distribution, which also differs between them.
  double left = total * static_cast<double>(random() >> 11) * 0x1p-53;
  for (const Candidate& candidate : candidates_) {
    if ((left -= candidate.value) < 0) {
      return candidate.token;
    }
  }
  return candidates_[0].token;
}

} // namespace moshi
