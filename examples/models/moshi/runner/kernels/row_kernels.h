/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>

namespace moshi {

/// Attention's inner loops, over `count` consecutive rows of `dim` values.
/// Each instruction set fills one of these tables, in a file of its own.
/// All but the scalar one need `dim` to be a multiple of 16.
struct RowKernels {
  /// scores[i] = query . rows[i]
  template <typename T>
  using Dot = void (*)(
      const float* query,
      const T* rows,
      int count,
      int dim,
      float* scores);
  Dot<float> dot_f32;
  Dot<int8_t> dot_i8;

  /// Raises `*peak` to the greatest score, turns each score s into
  /// exp(s - *peak), and returns their sum.
  float (*exponentiate)(float* scores, int count, float* peak);

  /// sum += weights[i] * rows[i], over all i
  template <typename T>
  using Mix = void (*)(
      const float* weights,
      const T* rows,
      int count,
      int dim,
      float* sum);
  Mix<float> mix_f32;
  Mix<int8_t> mix_i8;
};

/// Weights stop at exp of this: smaller ones lead to slow denormal arithmetic.
constexpr float kMinExponent = -60.0f;

extern const RowKernels kScalarRows;
extern const RowKernels kAvx2Rows; // only on x86-64
extern const RowKernels kNeonRows, kDotprodRows; // only on ARM64

/// For instruction_set(), if it can take rows of `dim`.
const RowKernels& best_kernels(int dim);

} // namespace moshi
