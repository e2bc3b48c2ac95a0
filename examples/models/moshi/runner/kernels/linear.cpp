/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/linear.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "kernels/team.h"

namespace moshi {
namespace {

constexpr int kItemRows = 48; // a multiple of every kernel's tile
// Below these, sharing the work costs more than it saves.
constexpr int64_t kManyValues = 1 << 13, kManyProducts = 1 << 16;

int64_t parts(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

int64_t inputs(const Linear& call) {
  return (call.past_rows + int64_t{1}) * call.width;
}

bool is_integer(const Linear& call) {
  return call.bits < 16;
}

StripKernels::Kernel kernel_for(int bits) {
  const StripKernels& kernels = strip_kernels();
  switch (bits) {
    case 4:
      return kernels.int4;
    case 6:
      return kernels.int6;
    case 8:
      return kernels.int8;
    case 16:
      return kernels.fp16;
    case 32:
      return kernels.fp32;
    default:
      return nullptr;
  }
}

int64_t strip_bytes(const Linear& call) {
  if (!is_integer(call)) {
    return inputs(call) * kStripOutputs * call.bits / 8;
  }
  return parts(inputs(call), call.group) *
      (kScaleBytes +
       int64_t{call.group} / kBlockInputs * block_bytes(call.bits));
}

/// The calling thread's, kept for its next call. Null if there is no memory.
template <typename T>
T* scratch(size_t count) {
  thread_local std::unique_ptr<T[]> values;
  thread_local size_t size = 0;
  if (count > size) {
    values.reset(new (std::nothrow) T[count]);
    size = values ? count : 0;
  }
  return values.get();
}

/// Calls each(row), where a row has `width` values.
template <typename Each>
void for_each_row(int rows, int64_t width, Each each) {
  const int step = static_cast<int>(parts(1024, width));
  for_each_item(
      static_cast<int>(parts(rows, step)),
      rows * width >= kManyValues,
      [=](int item) {
        for (int r = item * step; r < std::min(rows, (item + 1) * step); ++r) {
          each(ptrdiff_t{r});
        }
      });
}

/// The past and then x, as the product is to see them.
const float* stage(const Linear& call) {
  if (call.past_rows == 0 && !call.elu && call.norm.weight == nullptr) {
    return call.x;
  }
  const int rows = call.past_rows + call.rows, width = call.width;
  float* const staged = scratch<float>(size_t{1} * rows * width);
  for_each_row(staged ? rows : 0, width, [=](ptrdiff_t row) {
    const float* const from = row < call.past_rows
        ? call.past + row * width
        : call.x + (row - call.past_rows) * width;
    if (call.elu) {
      elu(from, width, staged + row * width);
    } else if (call.norm.weight != nullptr) {
      normalize(call.norm, from, width, staged + row * width);
    } else {
      std::copy_n(from, width, staged + row * width);
    }
  });
  return staged;
}

using Sixteen = float __attribute__((vector_size(64), aligned(4), may_alias));

/// Applies the gain and bias to the sums of the strip that starts at `column`.
void rescale(const Linear& call, int column, int rows, float* sums) {
  Sixteen bias = {};
  if (call.bias != nullptr) {
    const int columns = std::min(kStripOutputs, call.outputs - column);
    std::memcpy(&bias, call.bias + column, columns * sizeof(float));
  }
  const float gain = call.gain;
  Sixteen* const row = reinterpret_cast<Sixteen*>(sums);
  for (int r = 0; r < rows; ++r) {
    row[r] = row[r] * gain + bias;
  }
}

/// Inlined, so that a whole strip's `columns` is a constant.
__attribute__((always_inline)) inline void write(
    const float* __restrict sums,
    const float* __restrict residual,
    int rows,
    int columns,
    ptrdiff_t stride,
    float* __restrict out) {
  for (ptrdiff_t r = 0; r < rows; ++r, sums += kStripOutputs) {
    for (int i = 0; i < columns; ++i) {
      out[r * stride + i] =
          residual ? sums[i] + residual[r * stride + i] : sums[i];
    }
  }
}

/// An item is one strip times some rows.
struct Product {
  Linear call;
  StripKernels::Kernel kernel;
  Strip whole; // the first strip, and every row
  ptrdiff_t row_bytes;
  int64_t strip_bytes;
  int strips;

  void operator()(int item) const {
    const int first = item / strips * kItemRows, strip = item % strips;
    const int halves = call.activation == Activation::Swiglu ? 2 : 1;
    alignas(64) float sums[2][kItemRows * kStripOutputs];
    Strip part = whole;
    part.x = static_cast<const char*>(whole.x) + first * row_bytes;
    part.rows = std::min(kItemRows, call.rows - first);
    for (int half = 0; half < halves; ++half) {
      part.weights = whole.weights + (strip * halves + half) * strip_bytes;
      part.out = sums[half];
      kernel(part);
      rescale(call, strip * kStripOutputs, part.rows, sums[half]);
    }
    if (call.activation == Activation::Swiglu) {
      swiglu(sums[0], sums[1], part.rows * kStripOutputs);
    } else if (call.activation == Activation::Gelu) {
      gelu(sums[0], part.rows * kStripOutputs);
    }
    const int columns = call.outputs - strip * kStripOutputs;
    const ptrdiff_t at =
        ptrdiff_t{first} * call.outputs + strip * kStripOutputs;
    const float* const residual = call.residual ? call.residual + at : nullptr;
    if (columns >= kStripOutputs) {
      write(
          sums[0],
          residual,
          part.rows,
          kStripOutputs,
          call.outputs,
          call.out + at);
    } else {
      write(sums[0], residual, part.rows, columns, call.outputs, call.out + at);
    }
  }
};

} // namespace

int64_t packed_bytes(const Linear& call) {
  constexpr int kMost = 1 << 24;
  for (const int size :
       {call.rows, call.width, call.past_rows + 1, call.outputs}) {
    if (size < 1 || size > kMost) {
      return 0;
    }
  }
  const bool gated = call.activation == Activation::Swiglu;
  const int64_t padded = parts(inputs(call), kBlockInputs) * kBlockInputs;
  if (kernel_for(call.bits) == nullptr || padded > kMost ||
      (call.elu && call.norm.weight != nullptr) ||
      (gated && call.bias != nullptr) ||
      (is_integer(call) &&
       (call.group < 1 || call.group % kBlockInputs || padded % call.group))) {
    return 0;
  }
  return parts(call.outputs, kStripOutputs) * (1 + gated) * strip_bytes(call);
}

bool linear(const Linear& call) {
  const float* const staged = stage(call);
  if (staged == nullptr) {
    return false;
  }
  const int count = static_cast<int>(inputs(call));
  Product product{
      call,
      kernel_for(call.bits),
      {call.weights, count, 0, staged, call.width, call.rows, nullptr},
      call.width * ptrdiff_t{sizeof(float)},
      strip_bytes(call),
      static_cast<int>(parts(call.outputs, kStripOutputs))};
  if (is_integer(call)) {
    const int width = static_cast<int>(parts(count, kBlockInputs));
    Block* const blocks = scratch<Block>(size_t{1} * call.rows * width);
    if (blocks == nullptr) {
      return false;
    }
    for_each_row(call.rows, count, [=](ptrdiff_t r) {
      quantize(staged + r * call.width, count, call.bits, blocks + r * width);
    });
    if (call.observer != nullptr) {
      call.observer->saw(call.name, blocks, size_t{1} * call.rows * width);
    }
    const int group = call.group / kBlockInputs;
    product.whole = {
        call.weights, width, group, blocks, width, call.rows, nullptr};
    product.row_bytes = width * sizeof(Block);
  }
  for_each_item(
      static_cast<int>(parts(call.rows, kItemRows)) * product.strips,
      int64_t{call.rows} * count * call.outputs >= kManyProducts,
      product);
  return true;
}

} // namespace moshi
