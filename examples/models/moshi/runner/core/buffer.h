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
#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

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

/// False unless the buffer holds `count` values of that type.
template <typename T>
bool find_buffer(
    const Buffers& buffers,
    const std::string& name,
    size_t count,
    T*& data) {
  const auto found = buffers.find(name);
  const auto type = executorch::runtime::CppTypeToScalarType<T>::value;
  if (found == buffers.end() ||
      !found->second->holds(type, count * sizeof(T))) {
    return false;
  }
  data = static_cast<T*>(found->second->data());
  return true;
}

} // namespace moshi
