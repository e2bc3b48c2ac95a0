/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/operators.h"

#include <executorch/runtime/kernel/operator_registry.h>

namespace moshi {
namespace {

bool register_once(const char* name, executorch::runtime::OpFunction kernel) {
  // A second copy of this library may have done it, and twice is an abort.
  return executorch::runtime::registry_has_op_function(name) ||
      executorch::runtime::register_kernel(
          executorch::runtime::Kernel(name, kernel)) ==
      executorch::runtime::Error::Ok;
}

} // namespace

bool register_operators() {
  static const bool registered =
      register_once("moshi::ring_attention.out", ring_attention_out) &&
      register_once("moshi::cross_attention.out", cross_attention_out) &&
      register_once("moshi::linear.out", linear_out);
  return registered;
}

} // namespace moshi
