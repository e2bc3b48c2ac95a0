/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/row_kernels.h"

#include <algorithm>
#include <cmath>

namespace moshi {
namespace {

template <typename T>
void dot(const float* query, const T* rows, int count, int dim, float* scores) {
  for (int i = 0; i < count; ++i, rows += dim) {
    float sum = 0;
    for (int d = 0; d < dim; ++d) {
      sum += query[d] * rows[d];
    }
    scores[i] = sum;
  }
}

float exponentiate(float* scores, int count, float* peak) {
  *peak = std::max(*peak, *std::max_element(scores, scores + count));
  float sum = 0;
  for (int i = 0; i < count; ++i) {
    scores[i] = std::exp(std::max(scores[i] - *peak, kMinExponent));
    sum += scores[i];
  }
  return sum;
}

template <typename T>
void mix(const float* weights, const T* rows, int count, int dim, float* sum) {
  for (int i = 0; i < count; ++i, rows += dim) {
    const float weight = weights[i];
    for (int d = 0; d < dim; ++d) {
      sum[d] += weight * rows[d];
    }
  }
}

} // namespace

const RowKernels& scalar_kernels() {
  static constexpr RowKernels kernels = {
      "scalar",
      1,
      dot<float>,
      dot<int8_t>,
      exponentiate,
      mix<float>,
      mix<int8_t>};
  return kernels;
}

const RowKernels& best_kernels(int dim) {
  static const RowKernels* const fastest_first[] = {
      avx2_kernels(), neon_dotprod_kernels(), neon_kernels()};
  for (const RowKernels* kernels : fastest_first) {
    if (kernels != nullptr && dim % kernels->dim_multiple == 0) {
      return *kernels;
    }
  }
  return scalar_kernels();
}

} // namespace moshi
