/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <string>
#include <vector>

#include "check.h"
#include "tasks/markup.h"

namespace {

size_t looks = 0;

moshi::Tag counted_tag_at(std::string_view text) {
  ++looks;
  return moshi::tag_at(text);
}

} // namespace

// A second Script, which counts the positions that it looks at.
#define tag_at counted_tag_at
#define Script CountedScript
#include "tasks/script.cpp"

namespace {

using Words = std::vector<std::string>;

Words words_of(const std::string& text, size_t piece) {
  moshi::Manifest manifest{};
  manifest.sample_rate = 24000;
  manifest.frame_size = 1920;
  manifest.text_card = 1;
  const moshi::TokenizerFile unused;
  moshi::Tokenizer tokenizer(manifest, unused);
  tokenizer.use(
      [](void*, const char*, int32_t*, int32_t) { return 1; }, nullptr);
  moshi::Script script(manifest, tokenizer);
  for (size_t at = 0; at < text.size(); at += piece) {
    CHECK(script.add_text(text.substr(at, piece)) == moshi::Error::Ok);
  }
  CHECK(script.finish() == moshi::Error::Ok);
  Words words;
  for (moshi::Script::Entry entry; script.take(entry);) {
    words.push_back(entry.text);
  }
  return words;
}

} // namespace

TEST(script_looks_at_each_byte_of_a_long_word_only_a_few_times) {
  const std::string word(4000, 'a');
  looks = 0;
  CHECK(words_of(word, 1) == Words{word});
  CHECK(looks >= word.size() && looks <= 4 * word.size());
}

TEST(script_finds_wide_spaces_and_tags_that_come_in_pieces) {
  const std::string text = "one\u3000t(w)o\u00A0three<break time=\"1s\"/>a<b’";
  for (size_t piece = 1; piece <= text.size(); ++piece) {
    CHECK(words_of(text, piece) == Words{"one", " two", " three", "", " a<b'"});
  }
}
