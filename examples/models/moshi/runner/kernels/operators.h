/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <executorch/runtime/kernel/kernel_includes.h>

#include "kernels/linear.h"

// The `moshi::` operators. Each checks its arguments, so that a damaged program
// cannot lead a kernel outside its tensors.

namespace moshi {

using OperatorArguments =
    executorch::runtime::Span<executorch::runtime::EValue*>;
using executorch::runtime::KernelRuntimeContext;

void ring_attention_out(KernelRuntimeContext& context, OperatorArguments args);
void cross_attention_out(KernelRuntimeContext& context, OperatorArguments args);
void linear_out(KernelRuntimeContext& context, OperatorArguments args);

/// For this thread's later calls of linear_out. Null ends it.
void observe_inputs(InputObserver* observer);

/// Makes them known to ExecuTorch. False on failure.
bool register_operators();

inline bool is_tensor(
    const executorch::runtime::EValue* value,
    executorch::aten::ScalarType type,
    int rank) {
  return value->isTensor() && value->toTensor().scalar_type() == type &&
      value->toTensor().dim() == rank && value->toTensor().numel() > 0;
}

inline void refuse(
    KernelRuntimeContext& context,
    [[maybe_unused]] const char* kernel) {
  ET_LOG(Error, "%s kernel got tensors that do not fit together", kernel);
  context.fail(executorch::runtime::Error::InvalidArgument);
}

} // namespace moshi
