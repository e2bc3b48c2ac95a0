/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/tokenizer.h"

#include <algorithm>

#ifdef MOSHI_SENTENCEPIECE
#include <sentencepiece_processor.h>
#endif

namespace moshi {

Error Tokenizer::prepare() {
  if (function_ != nullptr) {
    return Error::Ok;
  }
#ifdef MOSHI_SENTENCEPIECE
  using Processor = sentencepiece::SentencePieceProcessor;
  const auto processor = std::make_shared<Processor>();
  if (!processor->Load(manifest_.tokenizer_path).ok()) {
    return fail(
        Error::InvalidProgram,
        "%s is missing or damaged; copy the whole bundle",
        manifest_.tokenizer_path.c_str());
  }
  built_in_ = processor;
  use(
      [](void* context, const char* text, int32_t* tokens, int32_t capacity) {
        std::vector<int> ids;
        if (!static_cast<Processor*>(context)->Encode(text, &ids).ok()) {
          return -1;
        }
        const auto count = static_cast<int32_t>(ids.size());
        std::copy_n(ids.begin(), std::min(count, capacity), tokens);
        return count;
      },
      processor.get());
  return Error::Ok;
#else
  return fail(
      Error::NotSupported,
      "this runner was built without SentencePiece; give token ids, use the "
      "`run` verb, or install libsentencepiece-dev and build it again");
#endif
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
