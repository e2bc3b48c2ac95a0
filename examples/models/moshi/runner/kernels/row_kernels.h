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
  void (*dot_f32)(
      const float* query,
      const float* rows,
      int count,
      int dim,
      float* scores);
  void (*dot_i8)(
      const float* query,
      const int8_t* rows,
      int count,
      int dim,
      float* scores);

  /// Raises `*peak` to the greatest score, turns each score s into
  /// exp(s - *peak), and returns their sum.
  float (*exponentiate)(float* scores, int count, float* peak);

  /// sum += weights[i] * rows[i], over all i
  void (*mix_f32)(
      const float* weights,
      const float* rows,
      int count,
      int dim,
      float* sum);
  void (*mix_i8)(
      const float* weights,
      const int8_t* rows,
      int count,
      int dim,
      float* sum);
};

/// Weights stop at exp of this: smaller ones lead to slow denormal arithmetic.
constexpr float kMinExponent = -60.0f;

extern const RowKernels kScalarRows;
extern const RowKernels kAvx2Rows; // only on x86-64
extern const RowKernels kNeonRows, kDotprodRows; // only on ARM64

/// For instruction_set(), if it can take rows of `dim`.
const RowKernels& best_kernels(int dim);

} // namespace moshi
