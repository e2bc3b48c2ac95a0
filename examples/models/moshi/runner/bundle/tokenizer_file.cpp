/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/tokenizer_file.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>

#include "common/text.h"

namespace moshi {
namespace {

using Kind = TokenizerFile::Kind;
using Method = TokenizerFile::Method;
using Piece = TokenizerFile::Piece;

constexpr size_t kMaxBytes = 16 << 20;
constexpr size_t kMaxPieces = 1 << 20;

/// One field of a protocol buffer: a number, or else bytes.
struct Field {
  uint64_t tag = 0;
  uint64_t number = 0;
  std::string_view bytes;
};

bool take_number(std::string_view& data, uint64_t& number) {
  number = 0;
  for (int shift = 0; shift < 64 && !data.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(data.front());
    data.remove_prefix(1);
    number |= static_cast<uint64_t>(byte & 0x7F) << shift;
    if (byte < 0x80) {
      return true;
    }
  }
  return false;
}

/// Whether the message is well formed, and `accept` took each of its fields.
template <typename Accept>
bool each_field(std::string_view data, Accept accept) {
  enum Wire { kNumber = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
  while (!data.empty()) {
    Field field;
    uint64_t key = 0, size = 0;
    if (!take_number(data, key)) {
      return false;
    }
    field.tag = key >> 3;
    const int wire = key & 7;
    if (wire == kEightBytes || wire == kFourBytes) {
      size = wire == kEightBytes ? 8 : 4;
    } else if (
        (wire != kNumber && wire != kSized) ||
        !take_number(data, wire == kSized ? size : field.number)) {
      return false;
    }
    if (field.tag == 0 || size > data.size()) {
      return false;
    }
    field.bytes = data.substr(0, size);
    data.remove_prefix(size);
    if (!accept(field)) {
      return false;
    }
  }
  return true;
}

bool read_piece(std::string_view data, Piece& piece) {
  const bool whole = each_field(data, [&](const Field& field) {
    if (field.tag == 1) {
      piece.text = field.bytes;
    } else if (field.tag == 2) {
      if (field.bytes.size() != sizeof(piece.score)) {
        return false;
      }
      std::memcpy(&piece.score, field.bytes.data(), sizeof(piece.score));
    } else if (field.tag == 3) {
      if (field.number < 1 || field.number > 6) {
        return false;
      }
      piece.kind = static_cast<Kind>(field.number);
    }
    return true;
  });
  return whole && !piece.text.empty() && std::isfinite(piece.score);
}

bool read_training(std::string_view data, TokenizerFile& model) {
  return each_field(data, [&](const Field& field) {
    if (field.tag == 3) {
      if (field.number < 1 || field.number > 4) {
        return false;
      }
      model.method = static_cast<Method>(field.number);
    } else if (field.tag == 24) {
      model.space_goes_last = field.number;
    } else if (field.tag == 35) {
      model.byte_fallback = field.number;
    }
    return true;
  });
}

/// The trie's size in bytes, the trie, and then the replacements.
bool read_rules(std::string_view data, TokenizerFile& model) {
  uint32_t size = 0;
  if (data.size() < sizeof(size)) {
    return data.empty();
  }
  std::memcpy(&size, data.data(), sizeof(size));
  data.remove_prefix(sizeof(size));
  if (size == 0 || size % sizeof(uint32_t) || size > data.size()) {
    return false;
  }
  model.rules.resize(size / sizeof(uint32_t));
  std::memcpy(model.rules.data(), data.data(), size);
  model.replacements = data.substr(size);
  return true;
}

bool read_normalization(std::string_view data, TokenizerFile& model) {
  return each_field(data, [&](const Field& field) {
    if (field.tag == 2) {
      return read_rules(field.bytes, model);
    } else if (field.tag == 3) {
      model.add_space = field.number;
    } else if (field.tag == 4) {
      model.squeeze_spaces = field.number;
    } else if (field.tag == 5) {
      model.escape_spaces = field.number;
    }
    return true;
  });
}

/// Sorts the pieces, and files each by its kind.
bool file_pieces(std::vector<Piece>& all, TokenizerFile& model) {
  std::sort(all.begin(), all.end(), [](const Piece& a, const Piece& b) {
    return a.text < b.text;
  });
  size_t bytes = 0;
  model.lowest_score = HUGE_VALF;
  model.spellings.resize(all.size());
  for (Piece& piece : all) {
    std::string& spelling = model.spellings[piece.id];
    spelling = piece.kind == Kind::Control ? "" : piece.text;
    replace_all(spelling, kSpaceMark, " ");
    if (piece.kind == Kind::Unknown) {
      if (model.unknown >= 0) {
        return false;
      }
      model.unknown = piece.id;
    } else if (piece.kind == Kind::Byte) {
      if (bytes == model.bytes.size() ||
          piece.text != formatted("<0x%02zX>", bytes)) {
        return false;
      }
      spelling.assign(1, static_cast<char>(bytes));
      model.bytes[bytes++] = piece.id;
    } else if (piece.kind != Kind::Control) {
      if (!model.pieces.empty() && model.pieces.back().text == piece.text) {
        return false;
      }
      if (piece.kind == Kind::UserDefined) {
        model.user_defined.push_back(piece);
      } else if (piece.kind == Kind::Normal) {
        model.lowest_score = std::min(model.lowest_score, piece.score);
      } else if (model.method == Method::Unigram) {
        continue; // only BPE has a use for an unused piece
      }
      model.pieces.push_back(std::move(piece));
    }
  }
  return model.unknown >= 0 &&
      bytes == (model.byte_fallback ? model.bytes.size() : 0);
}

bool parse(std::string_view data, TokenizerFile& model) {
  std::vector<Piece> all;
  // They follow the pieces, so a file cut between two fields lacks one.
  bool trained = false, normalized = false;
  const bool whole = each_field(data, [&](const Field& field) {
    if (field.tag == 1) {
      all.emplace_back();
      all.back().id = static_cast<int32_t>(all.size() - 1);
      return all.size() <= kMaxPieces && read_piece(field.bytes, all.back());
    } else if (field.tag == 2) {
      return trained = read_training(field.bytes, model);
    } else if (field.tag == 3) {
      return normalized = read_normalization(field.bytes, model);
    }
    return true;
  });
  return whole && trained && normalized && file_pieces(all, model);
}

} // namespace

Result<TokenizerFile> read_tokenizer_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen(path.c_str(), "rb"), std::fclose);
  std::string data;
  char block[4096];
  for (size_t count = 1; file && count && data.size() <= kMaxBytes;) {
    count = std::fread(block, 1, sizeof(block), file.get());
    data.append(block, count);
  }
  if (file ? std::ferror(file.get()) : errno != ENOENT) {
    return fail_to_read(path.c_str(), "copy the bundle again");
  }
  TokenizerFile model;
  if (data.size() > kMaxBytes || !parse(data, model)) {
    return fail(
        Error::InvalidProgram,
        "%s is missing or damaged; copy the whole bundle",
        path.c_str());
  }
  return model;
}

} // namespace moshi
