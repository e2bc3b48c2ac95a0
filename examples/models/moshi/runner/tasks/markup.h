/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <optional>
#include <string_view>

namespace moshi {

constexpr size_t kLongestSpace = 3; // in bytes

/// The bytes of white space that `text` starts with. A colon counts.
size_t space_length(std::string_view text);

/// The part of SSML that is understood: <break>, and the <speak> around a text.
struct Tag {
  size_t length = 0; // 0 if there is none
  bool cut_short = false; // more text might make one
  std::optional<double> seconds; // of a break; NaN if they cannot be read
};

Tag tag_at(std::string_view text);

} // namespace moshi
