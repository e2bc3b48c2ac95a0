/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <string>
#include <vector>

#include "bundle/manifest.h"
#include "bundle/tokenizer_file.h"
#include "moshi.h"

namespace moshi {

/// Text to token ids: by the caller's function, or else by the bundle's.
class Tokenizer {
 public:
  Tokenizer(const Manifest& manifest, const TokenizerFile& built_in)
      : manifest_(manifest), built_in_(built_in) {}

  void use(moshi_tokenizer function, void* context) {
    function_ = function;
    context_ = context;
  }

  /// `text` must be valid UTF-8. Its accents are joined to their letters first.
  Result<std::vector<int32_t>> encode(const std::string& text);

 private:
  const Manifest& manifest_;
  const TokenizerFile& built_in_;
  moshi_tokenizer function_ = nullptr;
  void* context_ = nullptr;
};

/// Fails unless each value is from `low` up to, but not including, `limit`.
Error check_range(
    const char* name,
    const int32_t* values,
    size_t count,
    int64_t limit,
    int low = 0);

} // namespace moshi
