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

#ifdef MOSHI_SENTENCEPIECE
Error BundleTokenizer::lend(moshi_tokenizer& function, void*& context) {
  using Processor = sentencepiece::SentencePieceProcessor;
  const std::lock_guard<std::mutex> lock(mutex_);
  if (!processor_) {
    const auto processor = std::make_shared<Processor>();
    if (!processor->Load(path_).ok()) {
      return fail(
          Error::InvalidProgram,
          "%s is missing or damaged; copy the whole bundle",
          path_.c_str());
    }
    processor_ = processor;
  }
  context = processor_.get();
  function = [](void* loaded, const char* text, int32_t* tokens, int32_t room) {
    std::vector<int> ids;
    if (!static_cast<const Processor*>(loaded)->Encode(text, &ids).ok()) {
      return -1;
    }
    const auto count = static_cast<int32_t>(ids.size());
    std::copy_n(ids.begin(), std::min(count, room), tokens);
    return count;
  };
  return Error::Ok;
}
#else
Error BundleTokenizer::lend(moshi_tokenizer&, void*&) {
  return fail(
      Error::NotSupported,
      "this runner was built without SentencePiece; give token ids, use the "
      "`run` verb, or install libsentencepiece-dev and build it again");
}
#endif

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
