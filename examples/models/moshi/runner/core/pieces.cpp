/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/pieces.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "common/text.h"

namespace moshi {
namespace {

using Kind = TokenizerFile::Kind;
using Method = TokenizerFile::Method;
using Piece = TokenizerFile::Piece;
/// For each offset in a text, its end included: whether a piece ends there.
using Cuts = std::vector<bool>;

constexpr float kUnknownPenalty = 10;

/// Calls `visit` with each piece that `text` starts with, the shortest first.
template <typename Visit>
void each_prefix(
    const std::vector<Piece>& sorted,
    std::string_view text,
    Visit visit) {
  auto first = sorted.begin(), last = sorted.end();
  for (size_t at = 0; at < text.size() && first != last; ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    first = std::partition_point(first, last, [&](const Piece& piece) {
      return static_cast<uint8_t>(piece.text[at]) < byte;
    });
    last = std::partition_point(first, last, [&](const Piece& piece) {
      return piece.text[at] == text[at];
    });
    if (first != last && first->text.size() == at + 1) {
      visit(*first++);
    }
  }
}

const Piece* find(const TokenizerFile& model, std::string_view text) {
  const Piece* found = nullptr;
  each_prefix(model.pieces, text, [&](const Piece& piece) { found = &piece; });
  return found && found->text.size() == text.size() ? found : nullptr;
}

/// The length of the user-defined piece that `text` starts with, or 0.
size_t user_defined(const TokenizerFile& model, std::string_view text) {
  size_t length = 0;
  each_prefix(model.user_defined, text, [&](const Piece& piece) {
    length = piece.text.size();
  });
  return length;
}

/// The length of the first character. A damaged model's rules can leave any
/// bytes there.
size_t character(std::string_view text) {
  return std::clamp<size_t>(character_length(text[0]), 1, text.size());
}

struct Rewrite {
  size_t used = 0;
  std::string_view text;
};

/// The longest rule that `text` starts with. A unit of the trie holds its own
/// byte, whether a rule ends there, and a mask that leads to its children.
Rewrite longest_rule(const TokenizerFile& model, std::string_view text) {
  constexpr uint32_t kLeaf = 1u << 31, kEnds = 1 << 8, kFar = 1 << 9;
  const auto unit = [&](uint32_t index) {
    return index < model.rules.size() ? model.rules[index] : ~0u;
  };
  const auto children = [&](uint32_t index) {
    return index ^ (unit(index) >> 10 << (unit(index) & kFar ? 8 : 0));
  };
  Rewrite rule;
  uint32_t node = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    node = children(node) ^ byte;
    if ((unit(node) & (kLeaf | 0xFF)) != byte) {
      break;
    }
    const uint32_t offset = unit(children(node)) & ~kLeaf;
    if (unit(node) & kEnds && offset < model.replacements.size()) {
      rule = {at + 1, model.replacements.c_str() + offset};
    }
  }
  return rule;
}

Rewrite rewrite_start(const TokenizerFile& model, std::string_view text) {
  size_t kept = user_defined(model, text);
  if (!kept) {
    if (const Rewrite rule = longest_rule(model, text); rule.used) {
      return rule;
    }
    kept = character(text);
  }
  return {kept, text.substr(0, kept)};
}

std::string normalize(const TokenizerFile& model, std::string_view text) {
  const std::string_view space = model.escape_spaces ? kSpaceMark : " ";
  std::string result(model.add_space && !model.space_goes_last ? space : "");
  bool blank = true, after_space = true;
  while (!text.empty()) {
    auto [used, part] = rewrite_start(model, text);
    text.remove_prefix(used);
    blank = blank && model.squeeze_spaces && part == " ";
    if (model.squeeze_spaces && after_space) {
      part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    }
    for (const char& byte : part) {
      after_space = byte == ' ';
      result += after_space ? space : std::string_view(&byte, 1);
    }
  }
  while (model.squeeze_spaces && result.size() >= space.size() &&
         !result.compare(result.size() - space.size(), space.size(), space)) {
    result.resize(result.size() - space.size());
  }
  if (model.add_space && model.space_goes_last) {
    result += space;
  }
  return blank ? std::string() : result;
}

Cuts cut_words(std::string_view text) {
  Cuts cuts(text.size() + 1);
  for (size_t at = 1; at < text.size(); ++at) {
    cuts[at] = text.substr(at, kSpaceMark.size()) == kSpaceMark;
  }
  cuts.back() = true;
  return cuts;
}

Cuts cut_characters(const TokenizerFile& model, std::string_view text) {
  Cuts cuts(text.size() + 1);
  for (size_t at = 0; at < text.size(); cuts[at] = true) {
    const size_t length = user_defined(model, text.substr(at));
    at += length ? length : character(text.substr(at));
  }
  return cuts;
}

/// The pieces whose scores have the highest sum.
Cuts cut_unigram(const TokenizerFile& model, std::string_view text) {
  struct Path {
    float score = 0;
    size_t last = 0; // the length of its last piece, or 0 if there is no path
  };
  std::vector<Path> best(text.size() + 1);
  for (size_t at = 0, step = 0; at < text.size(); at += step) {
    step = character(text.substr(at));
    const auto offer = [&](size_t length, float score) {
      Path& path = best[at + length];
      score += best[at].score;
      if (!path.last || score > path.score) {
        path = {score, length};
      }
    };
    bool known = false;
    each_prefix(model.pieces, text.substr(at), [&](const Piece& piece) {
      const size_t length = piece.text.size();
      known = known || length == step;
      // Other scores are logarithms of probabilities, so this one wins.
      const auto favoured = static_cast<float>(0.1 * (length - 1));
      offer(length, piece.kind == Kind::UserDefined ? favoured : piece.score);
    });
    if (!known) {
      offer(step, model.lowest_score - kUnknownPenalty);
    }
  }
  Cuts cuts(text.size() + 1);
  for (size_t end = text.size(); end > 0; end -= best[end].last) {
    cuts[end] = true;
  }
  return cuts;
}

/// From characters, joins the neighbours that make the best piece, while any
/// do.
Cuts cut_bpe(const TokenizerFile& model, std::string_view text) {
  constexpr size_t kNone = SIZE_MAX;
  struct Join {
    const Piece* piece;
    size_t start, middle, end;

    bool operator<(const Join& other) const { // the leftmost of equals is first
      return std::tie(piece->score, other.start) <
          std::tie(other.piece->score, start);
    }
  };
  Cuts cuts = cut_characters(model, text);
  // By offset: where the part that starts there ends, and the reverse. A
  // user-defined piece has neither, and so joins nothing.
  std::vector<size_t> end_of(cuts.size(), kNone), start_of(end_of);
  std::priority_queue<Join> joins;
  const auto propose = [&](size_t middle) {
    const size_t start = start_of[middle], end = end_of[middle];
    if (start != kNone && end != kNone) {
      if (const Piece* piece = find(model, text.substr(start, end - start))) {
        joins.push({piece, start, middle, end});
      }
    }
  };
  for (size_t start = 0, end = 1; end < cuts.size(); ++end) {
    if (cuts[end]) {
      if (!user_defined(model, text.substr(start))) {
        end_of[start] = end;
        start_of[end] = start;
        propose(start);
      }
      start = end;
    }
  }
  while (!joins.empty()) {
    const auto [piece, start, middle, end] = joins.top();
    joins.pop();
    if (end_of[start] != middle || end_of[middle] != end) {
      continue; // one half has since joined another
    }
    end_of[start] = end;
    start_of[end] = start;
    end_of[middle] = kNone;
    // An unused piece is a step to longer ones, and is itself given in parts.
    if (piece->kind != Kind::Unused) {
      std::fill(cuts.begin() + start + 1, cuts.begin() + end, false);
    }
    propose(start);
    propose(end);
  }
  return cuts;
}

Cuts cut(const TokenizerFile& model, std::string_view text) {
  switch (model.method) {
    case Method::Unigram:
      return cut_unigram(model, text);
    case Method::Bpe:
      return cut_bpe(model, text);
    case Method::Word:
      return cut_words(text);
    case Method::Character:
      break;
  }
  return cut_characters(model, text);
}

} // namespace

std::vector<int32_t> encode_pieces(
    const TokenizerFile& model,
    std::string_view text) {
  const std::string normal = normalize(model, text);
  const Cuts cuts = cut(model, normal);
  std::vector<int32_t> ids;
  for (size_t start = 0, end = 1; end < cuts.size(); ++end) {
    if (!cuts[end]) {
      continue;
    }
    const std::string_view part(normal.data() + start, end - start);
    if (const Piece* piece = find(model, part)) {
      ids.push_back(piece->id);
    } else if (model.byte_fallback) {
      for (const char byte : part) {
        ids.push_back(model.bytes[static_cast<uint8_t>(byte)]);
      }
    } else if (ids.empty() || ids.back() != model.unknown) {
      ids.push_back(model.unknown);
    }
    start = end;
  }
  return ids;
}

} // namespace moshi
