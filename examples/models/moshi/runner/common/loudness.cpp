/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "common/loudness.h"

#include <array>
#include <numeric>

namespace moshi {
namespace {

using Taps = std::array<double, 3>;

void filter(std::vector<double>& signal, const Taps& b, const Taps& a) {
  double first = 0, second = 0;
  for (double& sample : signal) {
    const double in = sample;
    sample = (b[0] * in + first) / a[0];
    first = b[1] * in - a[1] * sample + second;
    second = b[2] * in - a[2] * sample;
  }
}

/// K-weighting: a shelf of 4 dB above 1500 Hz, and a high pass at 38 Hz.
void weigh(std::vector<double>& signal, int sample_rate) {
  const double shelf = 2 * M_PI * 1500 / sample_rate, c = std::cos(shelf);
  const double gain = std::pow(10, 4.0 / 40), p = gain + 1, m = gain - 1;
  const double s = std::sqrt(2 * gain) * std::sin(shelf);
  filter(
      signal,
      {gain * (p + m * c + s), -2 * gain * (m + p * c), gain * (p + m * c - s)},
      {p - m * c + s, 2 * (m - p * c), p - m * c - s});
  const double pass = 2 * M_PI * 38 / sample_rate, k = 1 + std::cos(pass);
  filter(
      signal,
      {k / 2, -k, k / 2},
      {1 + std::sin(pass), -2 * std::cos(pass), 1 - std::sin(pass)});
}

double power_of(double lufs) {
  return std::pow(10, (lufs + 0.691) / 10);
}

/// Of the powers above `gate`, or 0 if there are none.
double mean_above(const std::vector<double>& powers, double gate) {
  double sum = 0, count = 0;
  for (const double power : powers) {
    sum += power > gate ? power : 0;
    count += power > gate;
  }
  return count > 0 ? sum / count : 0;
}

} // namespace

void set_loudness(std::vector<float>& pcm, int sample_rate, double lufs) {
  std::vector<double> signal(pcm.begin(), pcm.end()), powers;
  weigh(signal, sample_rate);
  // Blocks of 400 ms start every 100 ms. The last may be padded with silence.
  const size_t step = (sample_rate + 9) / 10, block = 4 * step;
  signal.resize(std::max(block, (signal.size() + step / 2) / step * step));
  for (size_t start = 0; start + block <= signal.size(); start += step) {
    const double* const at = &signal[start];
    powers.push_back(std::inner_product(at, at + block, at, 0.0) / block);
  }
  const double silence = power_of(-70);
  const double power =
      mean_above(powers, std::max(silence, mean_above(powers, silence) / 10));
  const double gain = power > 0 ? std::sqrt(power_of(lufs) / power) : 1;
  for (float& sample : pcm) {
    sample *= static_cast<float>(gain);
  }
}

} // namespace moshi
