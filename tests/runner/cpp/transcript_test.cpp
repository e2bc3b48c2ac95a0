/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/transcript.h"

#include <cmath>
#include <vector>

#include "check.h"

namespace {

using Words = std::vector<std::pair<std::string, double>>;

/// Feeds a piece every tenth of a second, and gives times in tenths.
std::pair<std::string, Words> transcribe(
    const std::vector<std::string>& pieces) {
  moshi::Transcript transcript(16);
  std::pair<std::string, Words> result;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    const double time = 0.1 * static_cast<double>(i);
    i < pieces.size() ? transcript.add(pieces[i], time)
                      : transcript.finish(time);
    result.first += transcript.text();
    if (transcript.word() != nullptr) {
      result.second.emplace_back(
          transcript.word(), std::round(10 * transcript.word_start()));
    }
  }
  return result;
}

} // namespace

TEST(transcript_joins_pieces_into_timed_words) {
  const auto [text, words] =
      transcribe({"", " Hel", "lo", "", ",", "", " you", ""});
  CHECK(text == "Hello, you");
  CHECK(words == Words{{"Hello,", 1}, {"you", 6}});
}

TEST(transcript_joins_a_character_that_spans_tokens) {
  const auto [text, words] = transcribe({" a", " ", "\xC3", "", "\xA9", "t"});
  CHECK(text == "a \xC3\xA9t");
  CHECK(words == Words{{"a", 0}, {"\xC3\xA9t", 2}});
}

TEST(transcript_replaces_bytes_that_are_not_utf8) {
  const std::string bad = "\xEF\xBF\xBD";
  const auto [text, words] =
      transcribe({"\xFF", "\xED", "\xA0", "\xE2", " b", "\xF0"});
  CHECK(text == bad + bad + bad + bad + " b" + bad);
  CHECK(words == Words{{bad + bad + bad + bad, 0}, {"b" + bad, 4}});
}

TEST(transcript_cuts_an_endless_word_and_loses_nothing) {
  const auto [text, words] = transcribe(std::vector<std::string>(500, "ab"));
  std::string joined;
  for (const auto& [word, start] : words) {
    joined += word;
  }
  CHECK(words.size() == 4 && joined == text && text.size() == 1000);
}

TEST(transcript_ends_a_word_at_a_boundary_or_after_a_long_gap) {
  moshi::Transcript transcript(16);
  transcript.add(" a", 1);
  transcript.add("", 1.25, true);
  transcript.add(" b", 1.5);
  CHECK(transcript.word() == std::string("a") && transcript.word_end() == 1.25);
  transcript.add("", 60);
  CHECK(transcript.word() == std::string("b") && transcript.word_end() < 5);
}
