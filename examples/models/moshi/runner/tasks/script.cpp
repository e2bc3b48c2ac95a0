/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "tasks/script.h"

#include <cmath>
#include <utility>

#include "common/text.h"
#include "core/transcript.h"

namespace moshi {
namespace {

constexpr double kMaxBreakSeconds = 600;
constexpr int32_t kFirstSpeakerToken = 1; // and the other's follows it
constexpr size_t kWidestSpace = 3; // in bytes

/// The bytes of white space that `text` starts with. A colon counts.
size_t space_length(std::string_view text) {
  constexpr std::string_view kWide[] = {
      "\xC2\x85",
      "\xC2\xA0",
      "\xE1\x9A\x80",
      "\xE2\x80\xA8",
      "\xE2\x80\xA9",
      "\xE2\x80\xAF",
      "\xE2\x81\x9F",
      "\xE3\x80\x80"};
  for (const std::string_view space : kWide) {
    if (text.substr(0, space.size()) == space) {
      return space.size();
    }
  }
  if (text.size() > 2 && text.substr(0, 2) == "\xE2\x80" &&
      static_cast<unsigned char>(text[2] ^ 0x80) <= 0x0A) { // U+2000 to U+200A
    return 3;
  }
  return !text.empty() &&
      std::string_view(" :\t\n\v\f\r\x1C\x1D\x1E\x1F").find(text[0]) !=
      text.npos;
}

/// Matches <break time="1.5s"/> at the start of a text.
class BreakTag {
 public:
  explicit BreakTag(std::string_view text) : rest_(text) {
    if (take("<break") && spaces() && take("time=\"") && number() &&
        take("s\"")) {
      spaces();
      take("/");
      length = take(">") ? text.size() - rest_.size() : 0;
    }
  }

  size_t length = 0; // 0 if there is no tag
  bool cut_short = false; // more text might make one
  double seconds = 0;

 private:
  bool take(std::string_view word) {
    const std::string_view start = rest_.substr(0, word.size());
    cut_short |=
        start.size() < word.size() && word.substr(0, start.size()) == start;
    rest_.remove_prefix(start == word ? word.size() : 0);
    return start == word;
  }

  bool spaces() {
    const size_t before = rest_.size();
    while (const size_t count = space_length(rest_)) {
      rest_.remove_prefix(count);
    }
    cut_short |= rest_.size() < kWidestSpace; // one may be split
    return rest_.size() < before;
  }

  int digits() {
    int count = 0;
    for (; !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; ++count) {
      seconds = 10 * seconds + (rest_[0] - '0');
      rest_.remove_prefix(1);
    }
    cut_short |= rest_.empty();
    return count;
  }

  bool number() {
    const bool found = digits() > 0;
    const int decimals = found && take(".") ? digits() : 0;
    seconds /= std::pow(10.0, decimals);
    return found;
  }

  std::string_view rest_;
};

} // namespace

void Script::reset() {
  pending_.clear();
  entries_.clear();
  ahead_.clear();
  ahead_lengths_.clear();
  ahead_released_ = 0;
  words_ = words_taken_ = 0;
  speaker_ = 0;
  announced_ = -1;
  started_ = finished_ = false;
}

Error Script::check_open() const {
  return finished_ ? fail(
                         Error::InvalidArgument,
                         "the text has ended; reset the session to push more")
                   : Error::Ok;
}

Error Script::add_text(std::string_view text) {
  MOSHI_TRY(check_open());
  MOSHI_TRY(tokenizer_.prepare());
  pending_ += text;
  return parse(false);
}

Error Script::add_word(std::string_view word, std::vector<int32_t> tokens) {
  MOSHI_TRY(check_open());
  MOSHI_TRY(check_range(
      "the word", tokens.data(), tokens.size(), manifest_.text_card));
  MOSHI_TRY(parse(true));
  queue_word(word, std::move(tokens));
  return Error::Ok;
}

Error Script::add_break(double seconds) {
  MOSHI_TRY(check_open());
  MOSHI_TRY(parse(true));
  return queue_break(seconds);
}

Error Script::next_speaker() {
  if (!manifest_.voice) {
    return fail(
        Error::NotSupported,
        "this model has one speaker; for two, export kyutai/tts-1.6b-en_fr");
  }
  MOSHI_TRY(check_open());
  MOSHI_TRY(parse(true));
  speaker_ = 1 - speaker_;
  return Error::Ok;
}

Error Script::finish() {
  MOSHI_TRY(parse(true));
  finished_ = true;
  return Error::Ok;
}

/// After an error, the word or tag at fault is gone and the rest still waits.
Error Script::parse(bool whole) {
  Error error = Error::Ok;
  size_t start = 0;
  for (size_t at = 0; at < pending_.size() && error == Error::Ok;) {
    const std::string_view rest = std::string_view(pending_).substr(at);
    const BreakTag tag(rest);
    if (tag.length == 0 && tag.cut_short && !whole) {
      break;
    }
    const size_t gap = tag.length + space_length(rest);
    if (gap > 0) {
      error = add_plain_word(pending_.substr(start, at - start));
      error = error == Error::Ok && tag.length > 0 ? queue_break(tag.seconds)
                                                   : error;
      start = at + gap;
    }
    at += gap > 0 ? gap : 1;
  }
  pending_.erase(0, start);
  return error == Error::Ok && whole
      ? add_plain_word(std::exchange(pending_, {}))
      : error;
}

Error Script::add_plain_word(std::string word) {
  replace_all(word, "\xE2\x80\x99", "'");
  replace_all(word, kByteOrderMark, "");
  replace_all(word, "(", "");
  replace_all(word, ")", "");
  if (word.empty()) {
    return Error::Ok;
  }
  if (const std::string mended = valid_utf8(word); mended != word) {
    return fail(
        Error::InvalidArgument,
        "the text has another encoding at \"%s\"; save it as UTF-8",
        mended.c_str());
  }
  Result<std::vector<int32_t>> tokens = tokenizer_.encode(word);
  MOSHI_TRY(tokens.error());
  queue_word(word, std::move(*tokens));
  return Error::Ok;
}

void Script::queue_word(std::string_view word, std::vector<int32_t> tokens) {
  if (manifest_.voice && std::exchange(announced_, speaker_) != speaker_) {
    tokens.insert(tokens.begin(), kFirstSpeakerToken + speaker_);
  }
  const std::string space = words_ > 0 && !word.empty() ? " " : "";
  // A word's tokens take a step each, and one pad follows them.
  const auto padding = static_cast<int64_t>(tokens.size());
  if (!tokens.empty() && ++words_ > manifest_.lookahead &&
      manifest_.lookahead > 0) {
    ahead_.insert(ahead_.end(), tokens.begin(), tokens.end());
    ahead_lengths_.push_back(tokens.size());
  }
  entries_.push_back({space + valid_utf8(word), std::move(tokens), padding});
  started_ = true;
}

Error Script::queue_break(double seconds) {
  if (!(seconds >= 0 && seconds <= kMaxBreakSeconds)) {
    return fail(
        Error::InvalidArgument,
        "a break must last from 0 to %g seconds, not %g",
        kMaxBreakSeconds,
        seconds);
  }
  const double rate =
      static_cast<double>(manifest_.sample_rate) / manifest_.frame_size;
  entries_.push_back({"", {}, std::llrint(seconds * rate)});
  started_ = true;
  return Error::Ok;
}

bool Script::settled() const {
  return finished_ ||
      (!entries_.empty() &&
       (entries_.front().tokens.empty() ||
        words_ - words_taken_ > manifest_.lookahead));
}

bool Script::take(Entry& entry) {
  if (entries_.empty()) {
    return false;
  }
  entry = std::move(entries_.front());
  entries_.pop_front();
  words_taken_ += !entry.tokens.empty();
  if (!entry.tokens.empty() && !ahead_lengths_.empty()) {
    ahead_released_ += ahead_lengths_.front();
    ahead_lengths_.pop_front();
  }
  return true;
}

int32_t Script::take_ahead() {
  if (ahead_released_ == 0) {
    return -1;
  }
  --ahead_released_;
  const int32_t token = ahead_.front();
  ahead_.pop_front();
  return token;
}

} // namespace moshi
