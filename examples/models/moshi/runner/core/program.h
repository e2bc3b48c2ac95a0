/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor_ptr.h>

#include "bundle/manifest.h"
#include "common/error.h"
#include "core/buffer.h"
#include "core/trace.h"
#include "core/window.h"

namespace moshi {

/// A Module whose inputs and outputs are tied to buffers once, at load, because
/// Module::execute allocates on every call.
class Program : private executorch::extension::Module {
 public:
  /// Maps the file, and finds or adds its buffers. `spec` and `trace` must
  /// outlive it.
  static Result<std::unique_ptr<Program>>
  open(const ProgramSpec& spec, Buffers& buffers, Trace& trace);

  /// Packs the weights, which is the slow part. Programs may do it at once.
  Error prepare();

  Error run();

  const ProgramSpec& spec() const {
    return spec_;
  }

 private:
  Program(
      const ProgramSpec& spec,
      std::unique_ptr<executorch::runtime::DataLoader> loader,
      Trace& trace)
      : Module(std::move(loader)), spec_(spec), trace_(trace) {}

  Error find_backends();
  Error tie(Buffers& buffers);

  const ProgramSpec& spec_;
  Trace& trace_;
  const char* accelerator_advice_ = nullptr; // null for the CPU alone
  std::optional<Window> window_;
  executorch::runtime::Method* method_ = nullptr;
  std::vector<executorch::extension::TensorPtr> inputs_;
  std::vector<Buffer*> outputs_;
};

} // namespace moshi
