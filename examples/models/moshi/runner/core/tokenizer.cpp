/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/tokenizer.h"

#include <algorithm>

#include "core/pieces.h"

namespace moshi {

Error BundleTokenizer::lend(moshi_tokenizer& function, void*& context) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (!model_) {
    Result<TokenizerFile> read = read_tokenizer_file(path_);
    MOSHI_TRY(read.error());
    model_ = std::make_unique<TokenizerFile>(std::move(*read));
  }
  context = model_.get();
  function = [](void* model, const char* text, int32_t* tokens, int32_t room) {
    const std::vector<int32_t> ids =
        encode_pieces(*static_cast<const TokenizerFile*>(model), text);
    const auto count = static_cast<int32_t>(ids.size());
    std::copy_n(ids.begin(), std::min(count, room), tokens);
    return count;
  };
  return Error::Ok;
}

Result<std::vector<int32_t>> Tokenizer::encode(const std::string& text) {
  MOSHI_TRY(prepare());
  std::vector<int32_t> tokens(32);
  for (size_t capacity = 0; tokens.size() > capacity;) {
    capacity = tokens.size();
    const int32_t count = function_(
        context_, text.c_str(), tokens.data(), static_cast<int32_t>(capacity));
    if (count < 0) {
      return fail(
          Error::InvalidArgument,
          "the tokenizer failed on \"%.80s\"",
          text.c_str());
    }
    tokens.resize(count);
  }
  MOSHI_TRY(check_range(
      "the tokenizer's output",
      tokens.data(),
      tokens.size(),
      manifest_.text_card));
  return tokens;
}

Error check_range(
    const char* name,
    const int32_t* values,
    size_t count,
    int64_t limit,
    int low) {
  for (size_t i = 0; i < count; ++i) {
    if (values[i] < low || values[i] >= limit) {
      return fail(
          Error::InvalidArgument,
          "%s holds %d, outside %d to %lld",
          name,
          values[i],
          low,
          static_cast<long long>(limit - 1));
    }
  }
  return Error::Ok;
}

} // namespace moshi
