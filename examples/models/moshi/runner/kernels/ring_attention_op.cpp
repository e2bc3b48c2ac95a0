/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Binds the kernels to the operators that backends/ring_attention.py exports.

#include "kernels/operators.h"
#include "kernels/ring_attention.h"

namespace moshi {
namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;

// Both operators start with these, and end with their output.
enum Argument { kQkv, kStep, kCache, kScales, kShared };

bool unpack(OperatorArguments args, size_t last, RingAttention& call) {
  if (args.size() <= last) {
    return false;
  }
  const bool int8 = !args[kScales]->isNone();
  if (!is_tensor(args[kQkv], ScalarType::Float, 3) ||
      !is_tensor(args[kStep], ScalarType::Long, 1) ||
      !is_tensor(
          args[kCache], int8 ? ScalarType::Char : ScalarType::Float, 5) ||
      (int8 && !is_tensor(args[kScales], ScalarType::Float, 4)) ||
      !is_tensor(args[last], ScalarType::Float, 3)) {
    return false;
  }
  const Tensor& qkv = args[kQkv]->toTensor();
  const Tensor& cache = args[kCache]->toTensor();
  const Tensor& out = args[last]->toTensor();
  call.batch = static_cast<int>(cache.size(0));
  call.kv_heads = static_cast<int>(cache.size(1));
  call.window = static_cast<int>(cache.size(3));
  call.head_dim = static_cast<int>(cache.size(4));
  call.tokens = static_cast<int>(qkv.size(1));
  call.heads = static_cast<int>(out.size(2) / call.head_dim);
  call.step = args[kStep]->toTensor().const_data_ptr<int64_t>()[0];
  call.qkv = qkv.const_data_ptr<float>();
  call.cache = cache.mutable_data_ptr();
  call.scales =
      int8 ? args[kScales]->toTensor().mutable_data_ptr<float>() : nullptr;
  call.out = out.mutable_data_ptr<float>();
  return is_supported(call) && cache.size(2) == 2 &&
      qkv.size(0) == call.batch && out.size(0) == call.batch &&
      out.size(1) == call.tokens &&
      (!int8 ||
       args[kScales]->toTensor().numel() == cache.numel() / call.head_dim);
}

} // namespace

void ring_attention_out(KernelRuntimeContext& context, OperatorArguments args) {
  enum { kMaxPeriod = kShared, kInterleaved, kOut };
  RingAttention call{};
  if (!unpack(args, kOut, call) || !args[kMaxPeriod]->isDouble() ||
      !(args[kMaxPeriod]->toDouble() >= 0) || !args[kInterleaved]->isBool() ||
      args[kQkv]->toTensor().size(2) !=
          (call.heads + int64_t{2} * call.kv_heads) * call.head_dim) {
    return refuse(context, "an attention");
  }
  call.max_period = args[kMaxPeriod]->toDouble();
  call.interleaved = args[kInterleaved]->toBool();
  ring_attention(call, best_kernels(call.head_dim));
}

void cross_attention_out(
    KernelRuntimeContext& context,
    OperatorArguments args) {
  RingAttention call{};
  if (!unpack(args, kShared, call) || call.tokens != 1 ||
      call.heads != call.kv_heads || call.step < 1 || call.step > call.window ||
      args[kQkv]->toTensor().size(2) != int64_t{call.heads} * call.head_dim) {
    return refuse(context, "an attention");
  }
  cross_attention(call, best_kernels(call.head_dim));
}

} // namespace moshi
