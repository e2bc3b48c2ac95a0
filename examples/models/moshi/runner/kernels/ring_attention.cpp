/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/ring_attention.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "kernels/row_kernels.h"
#include "kernels/team.h"

namespace moshi {
namespace {

// Slots scored at a time. The softmax is kept running across blocks, so that
// the stack is all the scratch space that any window needs.
constexpr int kBlock = 256;
// With fewer cached values than this, waking the pool costs more than it saves.
constexpr int64_t kMinParallelValues = 1 << 15;

class Rotation {
 public:
  explicit Rotation(const RingAttention& call) : call_(call) {
    if (call.max_period == 0) {
      return;
    }
    // In double: a float angle is off by 0.003 after an hour.
    const double ratio = std::pow(call.max_period, -2.0 / call.head_dim);
    for (int t = 0; t < call.tokens; ++t) {
      double angle = static_cast<double>(call.step * call.tokens + t);
      for (int i = 0; i < call.head_dim / 2; ++i, angle *= ratio) {
        cos_[t][i] = static_cast<float>(std::cos(angle));
        sin_[t][i] = static_cast<float>(std::sin(angle));
      }
    }
  }

  void apply(int token, const float* in, float gain, float* out) const {
    const int dim = call_.head_dim;
    if (call_.max_period == 0) {
      std::transform(in, in + dim, out, [gain](float x) { return gain * x; });
      return;
    }
    for (int i = 0; i < dim / 2; ++i) {
      const int re = call_.interleaved ? 2 * i : i;
      const int im = call_.interleaved ? 2 * i + 1 : i + dim / 2;
      out[re] = gain * (in[re] * cos_[token][i] - in[im] * sin_[token][i]);
      out[im] = gain * (in[re] * sin_[token][i] + in[im] * cos_[token][i]);
    }
  }

 private:
  const RingAttention call_;
  float cos_[kMaxTokens][kMaxHeadDim / 2];
  float sin_[kMaxTokens][kMaxHeadDim / 2];
};

/// The keys, or the values, of one head.
class Ring {
 public:
  Ring(const RingAttention& call, ptrdiff_t index)
      : kernels_(best_kernels(call.head_dim)), dim_(call.head_dim) {
    const ptrdiff_t first = index * call.window;
    if (call.scales != nullptr) {
      scales_ = call.scales + first;
      bytes_ = static_cast<int8_t*>(call.cache) + first * dim_;
    } else {
      floats_ = static_cast<float*>(call.cache) + first * dim_;
    }
  }

  void write(ptrdiff_t slot, const float* row) {
    if (scales_ == nullptr) {
      std::copy_n(row, dim_, floats_ + slot * dim_);
      return;
    }
    float peak = 1e-12f;
    for (int d = 0; d < dim_; ++d) {
      peak = std::max(peak, std::fabs(row[d]));
    }
    scales_[slot] = peak / 127;
    const float gain = 127 / peak;
    for (int d = 0; d < dim_; ++d) {
      bytes_[slot * dim_ + d] = static_cast<int8_t>(std::lrint(row[d] * gain));
    }
  }

  void dot(const float* query, ptrdiff_t slot, int count, float* scores) const {
    if (scales_ == nullptr) {
      kernels_.dot_f32(query, floats_ + slot * dim_, count, dim_, scores);
      return;
    }
    kernels_.dot_i8(query, bytes_ + slot * dim_, count, dim_, scores);
    apply_scales(slot, count, scores);
  }

  void mix(float* weights, ptrdiff_t slot, int count, float* sum) const {
    if (scales_ == nullptr) {
      kernels_.mix_f32(weights, floats_ + slot * dim_, count, dim_, sum);
      return;
    }
    apply_scales(slot, count, weights);
    kernels_.mix_i8(weights, bytes_ + slot * dim_, count, dim_, sum);
  }

 private:
  void apply_scales(ptrdiff_t slot, int count, float* values) const {
    for (int i = 0; i < count; ++i) {
      values[i] *= scales_[slot + i];
    }
  }

  const RowKernels& kernels_;
  int dim_;
  float* floats_ = nullptr;
  int8_t* bytes_ = nullptr;
  float* scales_ = nullptr;
};

/// Softmax attention of one query over a group's positions [first, end).
void attend(
    const RingAttention& call,
    int64_t group,
    const float* query,
    int64_t first,
    int64_t end,
    float* out) {
  const RowKernels& kernels = best_kernels(call.head_dim);
  const Ring keys(call, 2 * group), values(call, 2 * group + 1);
  float sum[kMaxHeadDim];
  std::fill_n(sum, call.head_dim, 0.0f);
  float weights[kBlock];
  float peak = std::numeric_limits<float>::lowest();
  float total = 0;
  while (first < end) {
    const int64_t slot = first % call.window;
    const int count = static_cast<int>(
        std::min({end - first, call.window - slot, int64_t{kBlock}}));
    keys.dot(query, slot, count, weights);
    const float old_peak = peak;
    const float added = kernels.exponentiate(weights, count, &peak);
    if (peak > old_peak && total > 0) {
      const float shrink = std::exp(std::max(old_peak - peak, kMinExponent));
      total *= shrink;
      for (int d = 0; d < call.head_dim; ++d) {
        sum[d] *= shrink;
      }
    }
    total += added;
    values.mix(weights, slot, count, sum);
    first += count;
  }
  for (int d = 0; d < call.head_dim; ++d) {
    out[d] = sum[d] / total;
  }
}

/// One key-value head of one batch entry, with the query heads that share it.
void run_group(
    const RingAttention& call,
    const Rotation& rotation,
    int64_t index) {
  const int64_t dim = call.head_dim;
  const int64_t first_row = index / call.kv_heads * call.tokens;
  const int64_t kv_head = index % call.kv_heads;
  const int64_t start = call.step * call.tokens;
  const auto head = [&](int token, int64_t which) {
    const int64_t row = (first_row + token) * (call.heads + 2 * call.kv_heads);
    return call.qkv + (row + which) * dim;
  };

  Ring keys(call, 2 * index), values(call, 2 * index + 1);
  float rotated[kMaxHeadDim];
  for (int t = 0; t < call.tokens; ++t) {
    const int64_t slot = (start + t) % call.window;
    rotation.apply(t, head(t, call.heads + kv_head), 1.0f, rotated);
    keys.write(slot, rotated);
    values.write(slot, head(t, call.heads + call.kv_heads + kv_head));
  }

  const int64_t oldest =
      std::max<int64_t>(0, start + call.tokens - call.window);
  const int64_t group = call.heads / call.kv_heads;
  const float gain = 1 / std::sqrt(static_cast<float>(dim));
  for (int t = 0; t < call.tokens; ++t) {
    for (int64_t h = kv_head * group; h < (kv_head + 1) * group; ++h) {
      rotation.apply(t, head(t, h), gain, rotated);
      float* out = call.out + ((first_row + t) * call.heads + h) * dim;
      attend(call, index, rotated, oldest, start + t + 1, out);
    }
  }
}

/// Calls `run` for each key-value head of each batch entry.
template <typename Run>
void for_each_group(const RingAttention& call, int64_t filled, Run run) {
  const int groups = call.batch * call.kv_heads;
  for_each_item(
      groups, groups * filled * call.head_dim >= kMinParallelValues, run);
}

} // namespace

bool is_supported(const RingAttention& call) {
  return call.batch > 0 && call.tokens > 0 && call.tokens <= kMaxTokens &&
      call.tokens <= call.window && call.kv_heads > 0 && call.heads > 0 &&
      call.heads % call.kv_heads == 0 && call.head_dim > 0 &&
      call.head_dim <= kMaxHeadDim && call.head_dim % 2 == 0 &&
      call.step >= 0 && call.step < (int64_t{1} << 56) && call.max_period >= 0;
}

void ring_attention(const RingAttention& call) {
  const Rotation rotation(call);
  const int64_t filled =
      std::min<int64_t>((call.step + 1) * call.tokens, call.window);
  for_each_group(call, filled, [call, &rotation](int64_t index) {
    run_group(call, rotation, index);
  });
}

void cross_attention(const RingAttention& call) {
  const Rotation none(call);
  const float gain = 1 / std::sqrt(static_cast<float>(call.head_dim));
  for_each_group(call, call.step, [call, gain, &none](int64_t index) {
    float query[kMaxHeadDim];
    none.apply(0, call.qkv + index * call.head_dim, gain, query);
    attend(call, index, query, 0, call.step, call.out + index * call.head_dim);
  });
}

void write_slot(const RingAttention& call) {
  for (int half = 0; half < 2; ++half) {
    for (ptrdiff_t head = 0; head < call.kv_heads; ++head) {
      const float* const row =
          call.qkv + (half * call.kv_heads + head) * call.head_dim;
      Ring(call, 2 * head + half).write(call.step, row);
    }
  }
}

} // namespace moshi
