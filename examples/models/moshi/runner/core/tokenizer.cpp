/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/tokenizer.h"

#include "core/accents.h"
#include "core/pieces.h"

namespace moshi {

Result<std::vector<int32_t>> Tokenizer::encode(const std::string& given) {
  const std::string text = join_accents(given);
  std::vector<int32_t> tokens =
      function_ ? std::vector<int32_t>(32) : encode_pieces(built_in_, text);
  for (size_t capacity = 0; function_ && tokens.size() > capacity;) {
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
