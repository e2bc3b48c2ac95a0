/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Binds the kernel to the operator that backends/packed_linear.py exports.

#include <algorithm>

#include "kernels/linear.h"
#include "kernels/operators.h"

namespace moshi {
namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::EValue;

enum Argument {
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

thread_local InputObserver* observer = nullptr;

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

bool unpack(OperatorArguments args, Linear& call) {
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

} // namespace

void observe_inputs(InputObserver* next) {
  observer = next;
}

void linear_out(KernelRuntimeContext& context, OperatorArguments args) {
  Linear call{};
  if (!unpack(args, call)) {
    refuse(context, "the linear");
  } else if (!linear(call, strip_kernels())) {
    context.fail(executorch::runtime::Error::MemoryAllocationFailed);
  }
}

} // namespace moshi
