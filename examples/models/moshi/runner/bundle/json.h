/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/error.h"

namespace moshi {

/// Just enough JSON to read a bundle. No library ships in ExecuTorch's wheel or
/// frameworks, so using one would add a download to every first build.
struct Json {
  enum class Type { Null, Bool, Number, String, Array, Object };

  Type type = Type::Null;
  double number = 0; // also 0 or 1 for Bool
  std::string string;
  std::vector<Json> items; // an array's items, or an object's values
  std::vector<std::string> keys; // an object's keys

  /// A null value if there is no such key.
  const Json& operator[](std::string_view key) const;
};

/// `name` is for the error message.
Result<Json> parse_json(std::string_view text, const std::string& name);

Result<Json> read_json(const std::string& path);

} // namespace moshi
