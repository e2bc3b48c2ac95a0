/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/row_kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>
#include <cmath>

#include "kernels/processor.h"
#include "kernels/ring_attention.h"

namespace moshi {
namespace {

MOSHI_AVX2 inline __m256 load(const float* values) {
  return _mm256_loadu_ps(values);
}

MOSHI_AVX2 inline __m256 load(const int8_t* values) {
  const __m128i bytes =
      _mm_loadl_epi64(reinterpret_cast<const __m128i*>(values));
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
}

/// The sum of the lanes of each of four vectors.
MOSHI_AVX2 inline __m128 sum_each(const __m256 (&v)[4]) {
  const __m256 sums =
      _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  return _mm_add_ps(
      _mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1));
}

template <int Rows>
MOSHI_AVX2 inline void store(__m128 four, float* scores) {
  if (Rows == 4) {
    _mm_storeu_ps(scores, four);
  } else {
    _mm_store_ss(scores, four);
  }
}

template <int Rows>
MOSHI_AVX2 inline __m128
dot_rows(const float* query, const float* rows, int dim) {
  __m256 sums[4] = {};
  for (int d = 0; d < dim; d += 8) {
    const __m256 q = load(query + d);
    for (int r = 0; r < Rows; ++r) {
      sums[r] = _mm256_fmadd_ps(q, load(rows + r * dim + d), sums[r]);
    }
  }
  return sum_each(sums);
}

template <int Rows>
MOSHI_AVX2 inline __m128
dot_rows(const int16_t* query, const int8_t* rows, int dim) {
  __m256i sums[4] = {};
  for (int d = 0; d < dim; d += 16) {
    const __m256i q =
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(query + d));
    for (int r = 0; r < Rows; ++r) {
      const __m256i k = _mm256_cvtepi8_epi16(_mm_loadu_si128(
          reinterpret_cast<const __m128i*>(rows + r * dim + d)));
      sums[r] = _mm256_add_epi32(sums[r], _mm256_madd_epi16(q, k));
    }
  }
  __m256 floats[4];
  for (int r = 0; r < 4; ++r) {
    floats[r] = _mm256_cvtepi32_ps(sums[r]);
  }
  return sum_each(floats);
}

template <typename Q, typename T>
MOSHI_AVX2 inline void dot(
    const Q* query,
    float unit,
    const T* rows,
    int count,
    int dim,
    float* scores) {
  const __m128 scale = _mm_set1_ps(unit);
  int i = 0;
  for (; i + 4 <= count; i += 4) {
    prefetch_ahead(rows + i * dim, 4 * dim * sizeof(T));
    store<4>(
        _mm_mul_ps(scale, dot_rows<4>(query, rows + i * dim, dim)), scores + i);
  }
  for (; i < count; ++i) {
    store<1>(
        _mm_mul_ps(scale, dot_rows<1>(query, rows + i * dim, dim)), scores + i);
  }
}

MOSHI_AVX2 void dot_f32(
    const float* query,
    const float* rows,
    int count,
    int dim,
    float* scores) {
  dot(query, 1.0f, rows, count, dim, scores);
}

/// A 16-bit query is far finer than the 8-bit keys, and halves the work.
MOSHI_AVX2 void dot_i8(
    const float* query,
    const int8_t* rows,
    int count,
    int dim,
    float* scores) {
  float peak = 1e-20f;
  for (int d = 0; d < dim; ++d) {
    peak = std::max(peak, std::fabs(query[d]));
  }
  const __m256 gain = _mm256_set1_ps(32767.0f / peak);
  int16_t narrow[kMaxHeadDim];
  for (int d = 0; d < dim; d += 8) {
    const __m256i wide =
        _mm256_cvtps_epi32(_mm256_mul_ps(load(query + d), gain));
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(narrow + d),
        _mm_packs_epi32(
            _mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
  }
  dot(narrow, peak / 32767.0f, rows, count, dim, scores);
}

/// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where six Taylor terms suffice.
MOSHI_AVX2 inline __m256 exp_nonpositive(__m256 x) {
  x = _mm256_max_ps(x, _mm256_set1_ps(kMinExponent));
  const __m256i n =
      _mm256_cvtps_epi32(_mm256_mul_ps(x, _mm256_set1_ps(1.44269504f)));
  const __m256 r =
      _mm256_fnmadd_ps(_mm256_cvtepi32_ps(n), _mm256_set1_ps(0.693147181f), x);
  __m256 series = _mm256_set1_ps(1.0f / 720);
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(term));
  }
  return _mm256_castsi256_ps(
      _mm256_add_epi32(_mm256_castps_si256(series), _mm256_slli_epi32(n, 23)));
}

MOSHI_AVX2 float exponentiate(float* scores, int count, float* peak) {
  const int whole = count & ~7;
  __m256 peaks = _mm256_set1_ps(*peak);
  for (int i = 0; i < whole; i += 8) {
    peaks = _mm256_max_ps(peaks, load(scores + i));
  }
  float lanes[8];
  _mm256_storeu_ps(lanes, peaks);
  *peak = *std::max_element(lanes, lanes + 8);
  const float rest = whole == count
      ? 0.0f
      : kScalarRows.exponentiate(scores + whole, count - whole, peak);

  peaks = _mm256_set1_ps(*peak);
  __m256 sums[4] = {};
  for (int i = 0; i < whole; i += 8) {
    const __m256 weights =
        exp_nonpositive(_mm256_sub_ps(load(scores + i), peaks));
    _mm256_storeu_ps(scores + i, weights);
    sums[0] = _mm256_add_ps(sums[0], weights);
  }
  return rest + _mm_cvtss_f32(sum_each(sums));
}

/// Keeps `Vectors` * 8 columns of the sum in registers over all the rows.
template <int Vectors, typename T>
MOSHI_AVX2 inline void mix_columns(
    const float* weights,
    const T* rows,
    int count,
    int dim,
    float* sum) {
  __m256 sums[Vectors];
  for (int v = 0; v < Vectors; ++v) {
    sums[v] = load(sum + 8 * v);
  }
  for (int i = 0; i < count; ++i, rows += dim) {
    prefetch_ahead(rows, 8 * Vectors * sizeof(T));
    const __m256 weight = _mm256_set1_ps(weights[i]);
    for (int v = 0; v < Vectors; ++v) {
      sums[v] = _mm256_fmadd_ps(weight, load(rows + 8 * v), sums[v]);
    }
  }
  for (int v = 0; v < Vectors; ++v) {
    _mm256_storeu_ps(sum + 8 * v, sums[v]);
  }
}

template <typename T>
MOSHI_AVX2 void
mix(const float* weights, const T* rows, int count, int dim, float* sum) {
  // A few rows at a time, so that memory is read in order.
  constexpr int kRows = 16;
  for (int i = 0; i < count; i += kRows) {
    const int some = std::min(kRows, count - i);
    int d = 0;
    for (; d + 64 <= dim; d += 64) {
      mix_columns<8>(weights + i, rows + i * dim + d, some, dim, sum + d);
    }
    for (; d < dim; d += 16) {
      mix_columns<2>(weights + i, rows + i * dim + d, some, dim, sum + d);
    }
  }
}

} // namespace

const RowKernels kAvx2Rows =
    {dot_f32, dot_i8, exponentiate, mix<float>, mix<int8_t>};

} // namespace moshi

#endif
