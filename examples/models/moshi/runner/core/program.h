/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor_ptr.h>

#include "core/error.h"
#include "core/manifest.h"

namespace moshi {

/// Zeroed storage for one named tensor.
class Buffer {
 public:
  Buffer(executorch::aten::ScalarType type, size_t bytes)
      : type_(type), bytes_(bytes), lines_(bytes / sizeof(Line) + 2) {}

  void* data() {
    return lines_.data();
  }
  size_t bytes() const {
    return bytes_;
  }
  bool holds(executorch::aten::ScalarType type, size_t bytes) const {
    return type == type_ && bytes == bytes_;
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };

  executorch::aten::ScalarType type_;
  size_t bytes_;
  std::vector<Line> lines_; // with one to spare: XNNPACK reads past the end
};

using Buffers = std::map<std::string, std::unique_ptr<Buffer>>;

/// A Module whose inputs and outputs are tied to buffers once, at load, because
/// Module::execute allocates on every call.
class Program : private executorch::extension::Module {
 public:
  /// Maps the file, and finds or adds its buffers. `spec` must outlive it.
  static Result<std::unique_ptr<Program>> open(
      const ProgramSpec& spec,
      Buffers& buffers);

  /// Packs the weights, which is the slow part. Programs may do it at once.
  Error prepare();

  Error run();

  const ProgramSpec& spec() const {
    return spec_;
  }

 private:
  Program(
      const ProgramSpec& spec,
      std::unique_ptr<executorch::runtime::DataLoader> loader)
      : Module(std::move(loader)), spec_(spec) {}

  Error tie(Buffers& buffers);

  const ProgramSpec& spec_;
  executorch::runtime::Method* method_ = nullptr;
  std::vector<executorch::extension::TensorPtr> inputs_;
  std::vector<Buffer*> outputs_;
};

} // namespace moshi
