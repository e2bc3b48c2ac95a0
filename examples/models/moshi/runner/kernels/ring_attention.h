/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>

namespace moshi {

// Export checks the same limits, in common/limits.py.
constexpr int kMaxHeadDim = 256;
constexpr int kMaxTokens = 8;

/// One step of causal attention over the last `window` tokens.
struct RingAttention {
  int batch;
  int tokens; // in this step
  int heads;
  int kv_heads;
  int head_dim;
  int window;
  int64_t step; // counts calls: the first token is at step * tokens
  double max_period; // RoPE's base, or 0 for no rotation
  bool interleaved; // RoPE pairs neighbours, not the two halves

  const float* qkv; // [batch, tokens, (heads + 2 * kv_heads) * head_dim]
  void* cache; // [batch, kv_heads, keys then values, window, head_dim]
  float* scales; // [batch, kv_heads, 2, window] if the cache is int8, else null
  float* out; // [batch, tokens, heads * head_dim]
};

/// Whether the sizes are ones that ring_attention can run.
bool is_supported(const RingAttention& call);

/// Rotates queries and keys, writes every token of the step into the ring, and
/// then attends to the filled slots. Slots never written are never read, so
/// going back to step 0 is a reset. Allocates nothing.
void ring_attention(const RingAttention& call);

/// One query a head, in `qkv`, attends to the first `step` slots. It has no
/// rotation, and writes nothing to the cache.
void cross_attention(const RingAttention& call);

/// Writes `qkv`, which holds each head's key and then each head's value, into
/// slot `step`.
void write_slot(const RingAttention& call);

} // namespace moshi
