/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Text to speak gives the same words and pauses whole and in pieces.

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>

#include "core/transcript.h"
#include "harness.h"
#include "tasks/script.h"

using namespace moshi;

namespace {

using Entries =
    std::vector<std::tuple<std::string, std::vector<int32_t>, int64_t>>;

int32_t by_byte(void*, const char* text, int32_t* tokens, int32_t capacity) {
  const auto count = static_cast<int32_t>(std::strlen(text));
  std::copy_n(
      reinterpret_cast<const uint8_t*>(text),
      std::min(count, capacity),
      tokens);
  return count;
}

std::optional<Entries> read(std::string_view text, size_t piece) {
  Manifest manifest{};
  manifest.sample_rate = 24000;
  manifest.frame_size = 1920;
  manifest.text_card = 256;
  manifest.lookahead = 2;
  const TokenizerFile unused;
  Tokenizer tokenizer(manifest, unused);
  tokenizer.use(by_byte, nullptr);
  Script script(manifest, tokenizer);
  for (size_t at = 0; at < text.size(); at += piece) {
    if (script.add_text(text.substr(at, piece)) != Error::Ok) {
      return std::nullopt;
    }
  }
  if (script.finish() != Error::Ok) {
    return std::nullopt;
  }
  Entries entries;
  for (Script::Entry entry; script.take(entry);) {
    REQUIRE(valid_utf8("a" + entry.text) == "a" + entry.text);
    REQUIRE(entry.padding >= 0);
    entries.emplace_back(entry.text, entry.tokens, entry.padding);
    while (script.take_ahead() >= 0) {
    }
  }
  return entries;
}

} // namespace

bool parse(std::string_view input) {
  input = input.substr(0, input.find('\0')); // the C API takes C strings
  const std::optional<Entries> whole = read(input, input.size());
  REQUIRE(whole == read(input, 1 + input.size() / 16));
  return whole.has_value();
}
