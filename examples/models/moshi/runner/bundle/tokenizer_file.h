/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/error.h"

namespace moshi {

constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

/// What we need of a SentencePiece model. The numbers are the file's.
struct TokenizerFile {
  enum class Method { Unigram = 1, Bpe, Word, Character };
  enum class Kind { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

  struct Piece {
    std::string text;
    float score = 0;
    int32_t id = 0;
    Kind kind = Kind::Normal;
  };

  Method method = Method::Unigram;
  std::vector<std::string> spellings; // the bytes that each id stands for
  // Both are sorted by text. Neither has a piece that text cannot spell.
  std::vector<Piece> pieces;
  std::vector<Piece> user_defined;
  float lowest_score = 0; // of a normal piece
  int32_t unknown = -1;
  bool byte_fallback = false;
  std::array<int32_t, 256> bytes{};

  bool add_space = true;
  bool space_goes_last = false;
  bool squeeze_spaces = true;
  bool escape_spaces = true;
  // Normalization: a double-array trie, whose leaves are offsets of C strings.
  std::vector<uint32_t> rules;
  std::string replacements;
};

Result<TokenizerFile> read_tokenizer_file(const std::string& path);

} // namespace moshi
