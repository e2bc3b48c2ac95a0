/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "check.h"

namespace {

constexpr int kTokens = 200;
constexpr int kDraws = 40000;

std::vector<float> spread_logits() {
  std::vector<float> logits(kTokens);
  for (int i = 0; i < kTokens; ++i) {
    logits[i] = static_cast<float>(i * 73 % kTokens) / 80; // distinct, shuffled
  }
  return logits;
}

/// How many standard deviations the chi-square of the draws lies above its
/// mean, against softmax at `temperature` over the best `top_k`.
double misfit(moshi::Sampler sampler, double temperature, int top_k) {
  const std::vector<float> logits = spread_logits();
  std::mt19937_64 random(1);
  std::vector<int> counts(kTokens);
  for (int i = 0; i < kDraws; ++i) {
    ++counts.at(sampler.sample(logits.data(), random));
  }
  std::vector<float> sorted = logits;
  std::sort(sorted.begin(), sorted.end(), std::greater<>());
  double total = 0, chi_square = 0;
  for (int i = 0; i < top_k; ++i) {
    total += std::exp(sorted[i] / temperature);
  }
  for (int i = 0; i < kTokens; ++i) {
    if (logits[i] >= sorted[top_k - 1]) {
      const double expected =
          kDraws * std::exp(logits[i] / temperature) / total;
      chi_square += std::pow(counts[i] - expected, 2) / expected;
    } else if (counts[i] > 0) {
      return INFINITY;
    }
  }
  return (chi_square - (top_k - 1)) / std::sqrt(2.0 * (top_k - 1));
}

} // namespace

TEST(sampler_follows_the_top_k_softmax) {
  CHECK(misfit({kTokens, 0.8f, 25}, 0.8, 25) < 4);
  CHECK(misfit({kTokens, 0.1f, 5}, 0.1, 5) < 4);
  CHECK(misfit({kTokens, 1.5f, 0}, 1.5, kTokens) < 4);
  CHECK(misfit({kTokens, 1.0f, 5000}, 1.0, kTokens) < 4);
}

TEST(sampler_test_sees_a_wrong_temperature_or_k) {
  CHECK(misfit({kTokens, 0.7f, 100}, 0.8, 100) > 4);
  CHECK(misfit({kTokens, 0.8f, 24}, 0.8, 25) > 4);
  CHECK(misfit({kTokens, 0.8f, 26}, 0.8, 25) > 4);
}

TEST(sampler_is_greedy_at_zero_and_takes_the_first_of_equals) {
  const float logits[] = {1, 7, 3, 7, -2};
  std::mt19937_64 random;
  CHECK(moshi::Sampler(5, 0, 3).sample(logits, random) == 1);
}

TEST(sampler_refuses_nan_and_infinity) {
  std::mt19937_64 random;
  for (const float temperature : {0.0f, 1.0f}) {
    moshi::Sampler sampler(3, temperature, 0);
    const float masked[] = {-INFINITY, 2, -INFINITY}, last[] = {9, 2, NAN},
                all[] = {NAN, NAN, NAN}, huge[] = {0, INFINITY, 1};
    CHECK(sampler.sample(masked, random) == 1);
    CHECK(sampler.sample(last, random) == -1);
    CHECK(sampler.sample(all, random) == -1);
    CHECK(sampler.sample(huge, random) == -1);
  }
}
