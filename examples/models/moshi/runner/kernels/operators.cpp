/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/operators.h"

#include <algorithm>

#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include "kernels/ring_attention.h"

namespace moshi {
namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::Error;
using executorch::runtime::EValue;
using executorch::runtime::KernelRuntimeContext;
using Arguments = executorch::runtime::Span<EValue*>;

thread_local InputObserver* observer = nullptr;

bool is_tensor(const EValue* value, ScalarType type, int rank) {
  return value->isTensor() && value->toTensor().scalar_type() == type &&
      value->toTensor().dim() == rank && value->toTensor().numel() > 0;
}

void refuse(
    KernelRuntimeContext& context,
    [[maybe_unused]] const char* kernel) {
  ET_LOG(Error, "%s kernel got tensors that do not fit together", kernel);
  context.fail(Error::InvalidArgument);
}

int narrow(int64_t value) {
  return static_cast<int>(std::clamp<int64_t>(value, -1, 1 << 30));
}

/// Null for None. Clears `ok` unless it is that, or has `count` floats.
const float* optional(const EValue* value, int rank, int64_t count, bool& ok) {
  if (is_tensor(value, ScalarType::Float, rank) &&
      value->toTensor().numel() == count) {
    return value->toTensor().const_data_ptr<float>();
  }
  ok = ok && value->isNone();
  return nullptr;
}

// As backends/packed_linear.py exports them.
enum LinearArgument {
  kX,
  kWeights,
  kBias,
  kPast,
  kResidual,
  kNormWeight,
  kNormBias,
  kEps,
  kOutputs,
  kBits,
  kGroup,
  kGain,
  kElu,
  kActivation,
  kName,
  kOut
};

bool unpack(Arguments args, Linear& call) {
  if (args.size() <= kOut || !is_tensor(args[kX], ScalarType::Float, 3) ||
      !is_tensor(args[kWeights], ScalarType::Byte, 1) ||
      !is_tensor(args[kOut], ScalarType::Float, 3) || !args[kEps]->isDouble() ||
      !args[kBits]->isInt() || !args[kGroup]->isInt() ||
      !args[kGain]->isDouble() || !args[kElu]->isBool() ||
      !args[kActivation]->isString() || !args[kName]->isString()) {
    return false;
  }
  const Tensor& x = args[kX]->toTensor();
  const Tensor& weights = args[kWeights]->toTensor();
  const Tensor& out = args[kOut]->toTensor();
  const auto activation = args[kActivation]->toString();
  call.width = narrow(x.size(2));
  call.rows = narrow(x.numel() / x.size(2));
  call.outputs = narrow(out.size(2));
  call.past_rows = is_tensor(args[kPast], ScalarType::Float, 3)
      ? narrow(args[kPast]->toTensor().size(1))
      : 0;
  call.bits = narrow(args[kBits]->toInt());
  call.group = narrow(args[kGroup]->toInt());
  call.gain = static_cast<float>(args[kGain]->toDouble());
  call.elu = args[kElu]->toBool();
  call.activation = activation == "gelu" ? Activation::Gelu
      : activation == "swiglu"           ? Activation::Swiglu
                                         : Activation::None;
  bool ok = call.activation != Activation::None || activation == "none";
  call.norm = {
      optional(args[kNormWeight], 1, call.width, ok),
      optional(args[kNormBias], 1, call.width, ok),
      static_cast<float>(args[kEps]->toDouble())};
  call.weights = weights.const_data_ptr<uint8_t>();
  call.x = x.const_data_ptr<float>();
  call.past =
      optional(args[kPast], 3, int64_t{call.past_rows} * call.width, ok);
  call.bias = optional(args[kBias], 1, call.outputs, ok);
  call.residual = optional(args[kResidual], 3, out.numel(), ok);
  call.name = args[kName]->toString();
  call.observer = observer;
  call.out = out.mutable_data_ptr<float>();
  return ok && out.numel() == int64_t{call.rows} * call.outputs &&
      weights.numel() == packed_bytes(call) &&
      reinterpret_cast<uintptr_t>(call.weights) % alignof(float) == 0;
}

void linear_out(KernelRuntimeContext& context, Arguments args) {
  Linear call{};
  if (!unpack(args, call)) {
    refuse(context, "the linear");
  } else if (!linear(call)) {
    context.fail(Error::MemoryAllocationFailed);
  }
}

// Both operators of backends/ring_attention.py start with these, and end with
// their output.
enum AttentionArgument { kQkv, kStep, kCache, kScales, kShared };

bool unpack(Arguments args, size_t last, RingAttention& call) {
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

void ring_attention_out(KernelRuntimeContext& context, Arguments args) {
  enum { kMaxPeriod = kShared, kInterleaved, kLast };
  RingAttention call{};
  if (!unpack(args, kLast, call) || !args[kMaxPeriod]->isDouble() ||
      !(args[kMaxPeriod]->toDouble() >= 0) || !args[kInterleaved]->isBool() ||
      args[kQkv]->toTensor().size(2) !=
          (call.heads + int64_t{2} * call.kv_heads) * call.head_dim) {
    return refuse(context, "an attention");
  }
  call.max_period = args[kMaxPeriod]->toDouble();
  call.interleaved = args[kInterleaved]->toBool();
  ring_attention(call);
}

void cross_attention_out(KernelRuntimeContext& context, Arguments args) {
  RingAttention call{};
  if (!unpack(args, kShared, call) || call.tokens != 1 ||
      call.heads != call.kv_heads || call.step < 1 || call.step > call.window ||
      args[kQkv]->toTensor().size(2) != int64_t{call.heads} * call.head_dim) {
    return refuse(context, "an attention");
  }
  cross_attention(call);
}

bool register_once(const char* name, executorch::runtime::OpFunction kernel) {
  // A second copy of this library may have done it, and twice is an abort.
  return executorch::runtime::registry_has_op_function(name) ||
      executorch::runtime::register_kernel(
          executorch::runtime::Kernel(name, kernel)) == Error::Ok;
}

} // namespace

void observe_inputs(InputObserver* next) {
  observer = next;
}

bool register_operators() {
  static const bool registered =
      register_once("moshi::ring_attention.out", ring_attention_out) &&
      register_once("moshi::cross_attention.out", cross_attention_out) &&
      register_once("moshi::linear.out", linear_out);
  return registered;
}

} // namespace moshi
