/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "tasks/markup.h"

#include <cmath>
#include <string>
#include <utility>

namespace moshi {
namespace {

constexpr size_t kLongestTag = 512; // in bytes
constexpr std::string_view kNames[] =
    {"<break", "</break", "<speak", "</speak", "<?xml"};
// SSML leaves these lengths to the engine. A break with no attribute is medium.
constexpr double kMedium = 0.5;
constexpr std::pair<std::string_view, double> kStrengths[] = {
    {"none", 0},
    {"x-weak", 0.1},
    {"weak", 0.25},
    {"medium", kMedium},
    {"strong", 0.75},
    {"x-strong", 1}};

char lower(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

bool take(std::string_view& text, std::string_view word) {
  const bool found = text.substr(0, word.size()) == word;
  text.remove_prefix(found ? word.size() : 0);
  return found;
}

/// In lower case, without spaces and quotes of any kind.
std::string bare(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    size_t skipped = space_length(text);
    for (const std::string_view mark :
         {"\"", "'", "\\", "/", "“", "”", "‘", "’"}) {
      skipped = text.substr(0, mark.size()) == mark ? mark.size() : skipped;
    }
    if (skipped == 0) {
      kept += lower(text[skipped++]);
    }
    text.remove_prefix(skipped);
  }
  return kept;
}

double take_time(std::string_view& text) {
  double value = 0;
  const auto digits = [&] {
    int count = 0;
    for (; !text.empty() && text[0] >= '0' && text[0] <= '9'; ++count) {
      value = 10 * value + (text[0] - '0');
      text.remove_prefix(1);
    }
    return count;
  };
  const int whole = digits(), decimals = take(text, ".") ? digits() : 0;
  const double unit = take(text, "ms") ? 1000 : take(text, "s") ? 1 : NAN;
  return whole + decimals > 0 ? value / std::pow(10.0, decimals) / unit : NAN;
}

double take_strength(std::string_view& text) {
  for (const auto& [name, seconds] : kStrengths) {
    if (take(text, name)) {
      return seconds;
    }
  }
  return NAN;
}

double break_seconds(std::string_view attributes) {
  std::optional<double> time, strength;
  while (!attributes.empty()) {
    if (take(attributes, "time=")) {
      time = take_time(attributes);
    } else if (take(attributes, "strength=")) {
      strength = take_strength(attributes);
    } else {
      return NAN;
    }
  }
  return time.value_or(strength.value_or(kMedium));
}

} // namespace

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

Tag tag_at(std::string_view text) {
  for (const std::string_view name : kNames) {
    size_t same = 0;
    while (same < name.size() && same < text.size() &&
           lower(text[same]) == name[same]) {
      ++same;
    }
    if (same == text.size()) {
      return {0, true, {}};
    }
    const char next = lower(text[same]);
    if (same < name.size() || (next >= 'a' && next <= 'z')) {
      continue;
    }
    const size_t end = text.substr(0, kLongestTag).find_first_of("<>", same);
    if (end == text.npos || text[end] == '<') {
      return {0, end == text.npos && text.size() < kLongestTag, {}};
    }
    const std::string attributes = bare(text.substr(same, end - same));
    if (!attributes.empty() &&
        attributes.find_first_of("=0123456789") == text.npos) {
      return {}; // prose, such as <speak up>
    }
    Tag tag{end + 1, false, {}};
    if (name == kNames[0]) {
      tag.seconds = break_seconds(attributes);
    }
    return tag;
  }
  return {};
}

} // namespace moshi
