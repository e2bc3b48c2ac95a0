/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace moshi {

/// The hash XXH64, with seed 0. No library for it ships with ExecuTorch, so the
/// tests hold this one against the xxhash package.
class Xxh64 {
 public:
  static constexpr size_t kStripe = 32;

  Xxh64();

  /// `bytes` must be a whole number of stripes.
  void add(std::string_view bytes);

  /// Adds the last bytes, and gives the hash as 16 hex digits.
  std::string finish(std::string_view bytes);

 private:
  uint64_t lanes_[4];
  uint64_t length_ = 0;
};

} // namespace moshi
