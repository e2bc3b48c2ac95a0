/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#if defined(__aarch64__)

#include <arm_neon.h>

#include "kernels/processor.h"
#include "kernels/strip_kernels.h"

// A vector covers a quarter of a strip's outputs.

namespace moshi {
namespace {

struct Sixteen {
  float32x4_t part[4];
};

inline Sixteen load(const uint16_t* halves) {
  const float16x8_t low = vreinterpretq_f16_u16(vld1q_u16(halves));
  const float16x8_t high = vreinterpretq_f16_u16(vld1q_u16(halves + 8));
  return {
      {vcvt_f32_f16(vget_low_f16(low)),
       vcvt_high_f32_f16(low),
       vcvt_f32_f16(vget_low_f16(high)),
       vcvt_high_f32_f16(high)}};
}

inline Sixteen load(const float* floats) {
  return {
      {vld1q_f32(floats),
       vld1q_f32(floats + 4),
       vld1q_f32(floats + 8),
       vld1q_f32(floats + 12)}};
}

template <int Rows>
inline void store(const Sixteen (&sums)[Rows], float* out) {
  MOSHI_UNROLL
  for (int r = 0; r < Rows; ++r) {
    MOSHI_UNROLL
    for (int p = 0; p < 4; ++p) {
      vst1q_f32(out + kStripOutputs * r + 4 * p, sums[r].part[p]);
    }
  }
}

/// A block's weights for inputs 4 * quad onward: unsigned, unless of 8 bits.
template <int Bits>
inline int8x16_t weights(const uint8_t* block, int quad) {
  const auto bytes = [=](int index) {
    return vld1q_u8(block + index * kQuadBytes);
  };
  if (Bits == 8) {
    return vreinterpretq_s8_u8(bytes(quad));
  }
  if (Bits == 4) {
    const uint8x16_t both = bytes(quad / 2);
    return vreinterpretq_s8_u8(quad % 2 ? both >> 4 : both & 15);
  }
  const int i = quad / 4 * 3;
  if (quad % 4 < 3) {
    return vreinterpretq_s8_u8(bytes(i + quad % 4) & 63);
  }
  const uint8x16_t four = vsriq_n_u8(bytes(i + 2), bytes(i + 1), 2);
  return vreinterpretq_s8_u8(vsriq_n_u8(four, bytes(i), 4) >> 2);
}

// An integer added to this float's bits is added to its value. Subtracting it
// again takes half as long as a conversion on Cortex cores.
constexpr float kCarrier = 12582912.0f;
constexpr int32_t kCarrierBits = 0x4b400000;

/// What a block's sums start from.
template <int Bits>
inline int32x4_t offset(const Block& block) {
  return vdupq_n_s32(kCarrierBits + (Bits == 8 ? 0 : block.offset));
}

/// Adds a quarter of a block's products to its sums.
inline void
add(Sixteen& sums, int p, int32x4_t dots, const Sixteen& scales, float scale) {
  sums.part[p] = vfmaq_f32(
      sums.part[p],
      vreinterpretq_f32_s32(dots) - kCarrier,
      vmulq_n_f32(scales.part[p], scale));
}

/// Without the dot product instruction, products gather in 16 bits.
template <int Bits>
struct Widening {
  static int32x4_t dot(const uint8_t* w, const Block& block) {
    constexpr int kFit = Bits == 8 ? 2 : Bits == 4 ? 8 : 4;
    const auto* const quads = reinterpret_cast<const int32_t*>(block.values);
    int32x4_t low = {}, high = {};
    MOSHI_UNROLL
    for (int first = 0; first < 8; first += kFit) {
      int16x8_t a = {}, b = {};
      MOSHI_UNROLL
      for (int q = first; q < first + kFit; ++q) {
        const int8x16_t x = vreinterpretq_s8_s32(vld1q_dup_s32(quads + q));
        const int8x16_t four = weights<Bits>(w, q);
        a = q == first ? vmull_s8(vget_low_s8(four), vget_low_s8(x))
                       : vmlal_s8(a, vget_low_s8(four), vget_low_s8(x));
        b = q == first ? vmull_high_s8(four, x) : vmlal_high_s8(b, four, x);
      }
      low = first == 0 ? vpaddlq_s16(a) : vpadalq_s16(low, a);
      high = first == 0 ? vpaddlq_s16(b) : vpadalq_s16(high, b);
    }
    return vaddq_s32(vpaddq_s32(low, high), offset<Bits>(block));
  }

  template <int Rows>
  __attribute__((noinline)) static void run(const Strip& s, int first) {
    const Block* x = static_cast<const Block*>(s.x) + first * s.stride;
    const Block* const end = x + s.width;
    Sixteen sums[Rows] = {};
    for (const uint8_t* w = s.weights; x < end;) {
      const Sixteen scales = load(reinterpret_cast<const uint16_t*>(w));
      w += kScaleBytes;
      for (int b = 0; b < s.group; ++b, ++x, w += block_bytes(Bits)) {
        prefetch_ahead(w, block_bytes(Bits) + kScaleBytes);
        MOSHI_UNROLL
        for (int p = 0; p < 4; ++p) {
          MOSHI_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Block& block = x[r * s.stride];
            add(sums[r], p, dot(w + 16 * p, block), scales, block.scale);
          }
        }
      }
    }
    store(sums, s.out + first * kStripOutputs);
  }
};

/// Before version 16, clang has vdotq_laneq_s32 only with a flag for the file.
template <int Lane>
MOSHI_DOTPROD inline int32x4_t sdot(int32x4_t sum, int8x16_t a, int8x16_t b) {
  __asm__("sdot %0.4s, %1.16b, %2.4b[%3]"
          : "+w"(sum)
          : "w"(a), "w"(b), "n"(Lane));
  return sum;
}

template <int Bits>
struct Dotprod {
  MOSHI_DOTPROD static int32x4_t dot(const uint8_t* w, const Block& block) {
    int32x4_t total = offset<Bits>(block);
    MOSHI_UNROLL
    for (int q = 0; q < 8; q += 4) {
      const int8x16_t x = vld1q_s8(block.values + 4 * q);
      total = sdot<0>(total, weights<Bits>(w, q), x);
      total = sdot<1>(total, weights<Bits>(w, q + 1), x);
      total = sdot<2>(total, weights<Bits>(w, q + 2), x);
      total = sdot<3>(total, weights<Bits>(w, q + 3), x);
    }
    return total;
  }

  template <int Rows>
  MOSHI_DOTPROD static void run(const Strip& s, int first) {
    const Block* x = static_cast<const Block*>(s.x) + first * s.stride;
    const Block* const end = x + s.width;
    Sixteen sums[Rows] = {};
    for (const uint8_t* w = s.weights; x < end;) {
      const Sixteen scales = load(reinterpret_cast<const uint16_t*>(w));
      w += kScaleBytes;
      for (int b = 0; b < s.group; ++b, ++x, w += block_bytes(Bits)) {
        prefetch_ahead(w, block_bytes(Bits) + kScaleBytes);
        MOSHI_UNROLL
        for (int p = 0; p < 4; ++p) {
          MOSHI_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Block& block = x[r * s.stride];
            add(sums[r], p, dot(w + 16 * p, block), scales, block.scale);
          }
        }
      }
    }
    store(sums, s.out + first * kStripOutputs);
  }
};

template <typename T>
struct Floats {
  template <int Rows>
  static void run(const Strip& s, int first) {
    const float* const x = static_cast<const float*>(s.x) + first * s.stride;
    const T* w = reinterpret_cast<const T*>(s.weights);
    Sixteen sums[Rows] = {};
    for (int i = 0; i < s.width; ++i, w += kStripOutputs) {
      prefetch_ahead(w, 1);
      const Sixteen column = load(w);
      MOSHI_UNROLL
      for (int r = 0; r < Rows; ++r) {
        MOSHI_UNROLL
        for (int p = 0; p < 4; ++p) {
          sums[r].part[p] =
              vfmaq_n_f32(sums[r].part[p], column.part[p], x[r * s.stride + i]);
        }
      }
    }
    store(sums, s.out + first * kStripOutputs);
  }
};

} // namespace

const StripKernels kNeonStrips = {
    tiled<Widening<4>, 2>,
    tiled<Widening<6>, 2>,
    tiled<Widening<8>, 2>,
    tiled<Floats<uint16_t>, 6>,
    tiled<Floats<float>, 6>};

const StripKernels kDotprodStrips = {
    tiled<Dotprod<4>, 2>,
    tiled<Dotprod<6>, 2>,
    tiled<Dotprod<8>, 2>,
    tiled<Floats<uint16_t>, 6>,
    tiled<Floats<float>, 6>};

} // namespace moshi

#endif
