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
#include "bundle/tokenizer_file.h"
#include "common/fork.h"
#include "moshi.h"

namespace moshi {

/// The bundle's tokenizer.model, loaded on first use. Any thread may use it.
class BundleTokenizer {
 public:
  explicit BundleTokenizer(const Manifest& manifest)
      : path_(manifest.tokenizer_path) {}

  /// Sets the function that encodes with it, and that function's context.
  Error lend(moshi_tokenizer& function, void*& context);

 private:
  std::string path_;
  ForkSafeMutex mutex_;
  std::unique_ptr<TokenizerFile> model_;
};

/// Text to token ids: by the caller's function, or else by the bundle's.
class Tokenizer {
 public:
  Tokenizer(const Manifest& manifest, BundleTokenizer& built_in)
      : manifest_(manifest), built_in_(built_in) {}

  void use(moshi_tokenizer function, void* context) {
    function_ = function;
    context_ = context;
  }

  /// Fails if there is no way to encode.
  Error prepare() {
    return function_ ? Error::Ok : built_in_.lend(function_, context_);
  }

  Result<std::vector<int32_t>> encode(const std::string& text);

 private:
  const Manifest& manifest_;
  BundleTokenizer& built_in_;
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
