/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bundle/manifest.h"
#include "moshi.h"

namespace moshi {

/// Text to token ids: by the caller's function, or else by SentencePiece if
/// this library was built with it.
class Tokenizer {
 public:
  explicit Tokenizer(const Manifest& manifest) : manifest_(manifest) {}

  void use(moshi_tokenizer function, void* context) {
    function_ = function;
    context_ = context;
  }

  /// Fails if there is no way to encode.
  Error prepare();

  Result<std::vector<int32_t>> encode(const std::string& text);

 private:
  const Manifest& manifest_;
  moshi_tokenizer function_ = nullptr;
  void* context_ = nullptr;
  std::shared_ptr<void> built_in_;
};

/// Fails unless each value is from `low` up to, but not including, `limit`.
Error check_range(
    const char* name,
    const int32_t* values,
    size_t count,
    int64_t limit,
    int low = 0);

} // namespace moshi
