/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/row_kernels.h"

#if defined(__aarch64__)

#include <arm_neon.h>

#include <algorithm>
#include <cmath>

#include "kernels/processor.h"
#include "kernels/ring_attention.h"

namespace moshi {
namespace {

// The most that two signed bytes hold as 256 * high + low, on either side.
constexpr float kMaxNarrow = 127 * 256;

/// Scales `count` values, a multiple of 4, to 16 bits, and returns their unit.
/// That is far finer than the 8-bit rows, which then need no conversion.
float narrow(const float* values, int count, int16_t* out) {
  float32x4_t peaks = vdupq_n_f32(1e-30f);
  for (int i = 0; i < count; i += 4) {
    peaks = vmaxq_f32(peaks, vabsq_f32(vld1q_f32(values + i)));
  }
  const float peak = vmaxvq_f32(peaks);
  const float gain = kMaxNarrow / peak;
  for (int i = 0; i < count; i += 4) {
    const float32x4_t scaled = vmulq_n_f32(vld1q_f32(values + i), gain);
    vst1_s16(out + i, vqmovn_s32(vcvtnq_s32_f32(scaled)));
  }
  return peak / kMaxNarrow;
}

/// Rows are scored four at a time. Past `count`, the last one stands in.
template <typename T>
struct FourRows {
  FourRows(const T* rows, int first, int count, int dim)
      : wanted(std::min(4, count - first)) {
    MOSHI_UNROLL
    for (int r = 0; r < 4; ++r) {
      row[r] = rows + std::min(first + r, count - 1) * dim;
    }
  }

  /// Writes `unit` times the sum of the lanes of each vector.
  void store(const float32x4_t (&sums)[4], float unit, float* scores) const {
    const float32x4_t four = vmulq_n_f32(
        vpaddq_f32(vpaddq_f32(sums[0], sums[1]), vpaddq_f32(sums[2], sums[3])),
        unit);
    if (wanted == 4) {
      vst1q_f32(scores, four);
    } else {
      float lanes[4];
      vst1q_f32(lanes, four);
      std::copy_n(lanes, wanted, scores);
    }
  }

  const T* row[4];
  int wanted;
};

void dot_f32(
    const float* query,
    const float* rows,
    int count,
    int dim,
    float* scores) {
  for (int i = 0; i < count; i += 4) {
    const FourRows<float> four(rows, i, count, dim);
    float32x4_t sums[4] = {}, others[4] = {};
    for (int d = 0; d < dim; d += 8) {
      const float32x4_t q0 = vld1q_f32(query + d);
      const float32x4_t q1 = vld1q_f32(query + d + 4);
      MOSHI_UNROLL
      for (int r = 0; r < 4; ++r) {
        sums[r] = vfmaq_f32(sums[r], q0, vld1q_f32(four.row[r] + d));
        others[r] = vfmaq_f32(others[r], q1, vld1q_f32(four.row[r] + d + 4));
      }
    }
    MOSHI_UNROLL
    for (int r = 0; r < 4; ++r) {
      sums[r] = vaddq_f32(sums[r], others[r]);
    }
    four.store(sums, 1.0f, scores + i);
  }
}

inline int32x4_t multiply_add(int32x4_t sum, int16x8_t a, int16x8_t b) {
  return vmlal_high_s16(vmlal_s16(sum, vget_low_s16(a), vget_low_s16(b)), a, b);
}

void dot_i8(
    const float* query,
    const int8_t* rows,
    int count,
    int dim,
    float* scores) {
  int16_t q[kMaxHeadDim];
  const float unit = narrow(query, dim, q);
  for (int i = 0; i < count; i += 4) {
    const FourRows<int8_t> four(rows, i, count, dim);
    int32x4_t sums[4] = {};
    for (int d = 0; d < dim; d += 16) {
      const int16x8_t q0 = vld1q_s16(q + d), q1 = vld1q_s16(q + d + 8);
      MOSHI_UNROLL
      for (int r = 0; r < 4; ++r) {
        const int8x16_t key = vld1q_s8(four.row[r] + d);
        sums[r] = multiply_add(sums[r], q0, vmovl_s8(vget_low_s8(key)));
        sums[r] = multiply_add(sums[r], q1, vmovl_high_s8(key));
      }
    }
    float32x4_t floats[4];
    MOSHI_UNROLL
    for (int r = 0; r < 4; ++r) {
      floats[r] = vcvtq_f32_s32(sums[r]);
    }
    four.store(floats, unit, scores + i);
  }
}

/// Before version 16, clang has vdotq_s32 only with a flag for the whole file.
MOSHI_DOTPROD inline int32x4_t sdot(int32x4_t sum, int8x16_t a, int8x16_t b) {
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

/// dot_i8 with the query's two bytes apart: 2 instructions a vector, for 6.
MOSHI_DOTPROD void dot_i8_dotprod(
    const float* query,
    const int8_t* rows,
    int count,
    int dim,
    float* scores) {
  int16_t q[kMaxHeadDim];
  const float unit = narrow(query, dim, q);
  int8_t high[kMaxHeadDim], low[kMaxHeadDim];
  for (int d = 0; d < dim; d += 8) {
    // The low byte is read as signed, which the rounding makes up for.
    vst1_s8(high + d, vrshrn_n_s16(vld1q_s16(q + d), 8));
    vst1_s8(low + d, vmovn_s16(vld1q_s16(q + d)));
  }
  for (int i = 0; i < count; i += 4) {
    const FourRows<int8_t> four(rows, i, count, dim);
    int32x4_t highs[4] = {}, lows[4] = {};
    for (int d = 0; d < dim; d += 16) {
      const int8x16_t q_high = vld1q_s8(high + d), q_low = vld1q_s8(low + d);
      MOSHI_UNROLL
      for (int r = 0; r < 4; ++r) {
        const int8x16_t key = vld1q_s8(four.row[r] + d);
        highs[r] = sdot(highs[r], q_high, key);
        lows[r] = sdot(lows[r], q_low, key);
      }
    }
    float32x4_t floats[4];
    MOSHI_UNROLL
    for (int r = 0; r < 4; ++r) {
      floats[r] = vcvtq_f32_s32(vmlaq_n_s32(lows[r], highs[r], 256));
    }
    four.store(floats, unit, scores + i);
  }
}

/// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where six Taylor terms suffice.
inline float32x4_t exp_nonpositive(float32x4_t x) {
  x = vmaxq_f32(x, vdupq_n_f32(kMinExponent));
  const int32x4_t n = vcvtnq_s32_f32(vmulq_n_f32(x, 1.44269504f));
  const float32x4_t r =
      vfmsq_f32(x, vcvtq_f32_s32(n), vdupq_n_f32(0.693147181f));
  float32x4_t series = vdupq_n_f32(1.0f / 720);
  MOSHI_UNROLL
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = vfmaq_f32(vdupq_n_f32(term), series, r);
  }
  return vreinterpretq_f32_s32(
      vaddq_s32(vreinterpretq_s32_f32(series), vshlq_n_s32(n, 23)));
}

float exponentiate(float* scores, int count, float* peak) {
  const int whole = count & ~3;
  float32x4_t peaks = vdupq_n_f32(*peak);
  for (int i = 0; i < whole; i += 4) {
    peaks = vmaxq_f32(peaks, vld1q_f32(scores + i));
  }
  *peak = vmaxvq_f32(peaks);
  const float rest = whole == count
      ? 0.0f
      : kScalarRows.exponentiate(scores + whole, count - whole, peak);

  peaks = vdupq_n_f32(*peak);
  float32x4_t sums = vdupq_n_f32(0);
  for (int i = 0; i < whole; i += 4) {
    const float32x4_t weights =
        exp_nonpositive(vsubq_f32(vld1q_f32(scores + i), peaks));
    vst1q_f32(scores + i, weights);
    sums = vaddq_f32(sums, weights);
  }
  return rest + vaddvq_f32(sums);
}

// Rows mixed at a time, so that memory is read nearly in order.
constexpr int kMixRows = 32;

/// Keeps `Columns` of the sum in registers over all the rows.
template <int Columns>
inline void mix_columns(
    const float* weights,
    const float* rows,
    int count,
    int dim,
    float* sum) {
  float32x4_t sums[Columns / 4] = {};
  for (int i = 0; i < count; ++i, rows += dim) {
    const float32x4_t weight = vdupq_n_f32(weights[i]);
    MOSHI_UNROLL
    for (int v = 0; v < Columns / 4; ++v) {
      sums[v] = vfmaq_f32(sums[v], weight, vld1q_f32(rows + 4 * v));
    }
  }
  MOSHI_UNROLL
  for (int v = 0; v < Columns / 4; ++v) {
    vst1q_f32(sum + 4 * v, vaddq_f32(vld1q_f32(sum + 4 * v), sums[v]));
  }
}

template <int Columns>
inline void mix_columns(
    const int16_t* weights,
    float unit,
    const int8_t* rows,
    int count,
    int dim,
    float* sum) {
  int32x4_t sums[Columns / 4] = {};
  for (int i = 0; i < count; ++i, rows += dim) {
    const int16x8_t weight = vdupq_n_s16(weights[i]);
    MOSHI_UNROLL
    for (int v = 0; v < Columns / 4; v += 2) {
      const int16x8_t values = vmovl_s8(vld1_s8(rows + 4 * v));
      sums[v] = vmlal_s16(sums[v], vget_low_s16(values), vget_low_s16(weight));
      sums[v + 1] = vmlal_high_s16(sums[v + 1], values, weight);
    }
  }
  MOSHI_UNROLL
  for (int v = 0; v < Columns / 4; ++v) {
    vst1q_f32(
        sum + 4 * v,
        vfmaq_n_f32(vld1q_f32(sum + 4 * v), vcvtq_f32_s32(sums[v]), unit));
  }
}

void mix_f32(
    const float* weights,
    const float* rows,
    int count,
    int dim,
    float* sum) {
  for (int i = 0; i < count; i += kMixRows) {
    const int some = std::min(kMixRows, count - i);
    int d = 0;
    for (; d + 64 <= dim; d += 64) {
      mix_columns<64>(weights + i, rows + i * dim + d, some, dim, sum + d);
    }
    for (; d < dim; d += 16) {
      mix_columns<16>(weights + i, rows + i * dim + d, some, dim, sum + d);
    }
  }
}

void mix_i8(
    const float* weights,
    const int8_t* rows,
    int count,
    int dim,
    float* sum) {
  for (int i = 0; i < count; i += kMixRows) {
    const int some = std::min(kMixRows, count - i);
    float padded[kMixRows] = {};
    std::copy_n(weights + i, some, padded);
    int16_t w[kMixRows];
    const float unit = narrow(padded, kMixRows, w);
    int d = 0;
    for (; d + 64 <= dim; d += 64) {
      mix_columns<64>(w, unit, rows + i * dim + d, some, dim, sum + d);
    }
    for (; d < dim; d += 16) {
      mix_columns<16>(w, unit, rows + i * dim + d, some, dim, sum + d);
    }
  }
}

} // namespace

const RowKernels kNeonRows = {dot_f32, dot_i8, exponentiate, mix_f32, mix_i8};
const RowKernels kDotprodRows =
    {dot_f32, dot_i8_dotprod, exponentiate, mix_f32, mix_i8};

} // namespace moshi

#endif
