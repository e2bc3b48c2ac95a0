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

#include <executorch/runtime/core/exec_aten/exec_aten.h>

namespace moshi {

/// Zeroed storage for one named tensor.
class Buffer {
 public:
  Buffer(executorch::aten::ScalarType type, size_t bytes)
      : type_(type), bytes_(bytes), lines_(bytes / sizeof(Line) + 2) {}

  void* data() {
    return lines_.data();
  }
  executorch::aten::ScalarType type() const {
    return type_;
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

} // namespace moshi
