/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/json.h"

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <set>

namespace moshi {
namespace {

constexpr int kMaxDepth = 32;
constexpr size_t kMaxFileBytes = 16 << 20;
// Each takes 100 bytes, or 50 times its text. A vocabulary has 2^20 at most.
constexpr size_t kMaxValues = (1 << 20) + 1;
// Keys are found by a search, which is slow for many.
constexpr size_t kMaxKeys = 1024;

void append_utf8(uint32_t code, std::string& out) {
  const int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr uint32_t kLead[] = {0x00, 0xC0, 0xE0, 0xF0};
  out += static_cast<char>(kLead[tail] | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) {
    out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  }
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  bool document(Json& out) {
    if (take("\xFF\xFE") || take("\xFE\xFF")) {
      return refuse("is UTF-16, where UTF-8 is needed,");
    }
    take("\xEF\xBB\xBF");
    return value(out, 0) && rest_.empty();
  }

  size_t left() const {
    return rest_.size();
  }

  const char* problem() const {
    return problem_;
  }

 private:
  bool refuse(const char* problem) {
    problem_ = problem;
    return false;
  }

  bool take(std::string_view word) {
    if (rest_.substr(0, word.size()) != word) {
      return false;
    }
    rest_.remove_prefix(word.size());
    return true;
  }

  /// The next character's place in `options`, or -1, which takes nothing.
  int take_one_of(std::string_view options) {
    const size_t index = rest_.empty() ? options.npos : options.find(rest_[0]);
    if (index == options.npos) {
      return -1;
    }
    rest_.remove_prefix(1);
    return static_cast<int>(index);
  }

  void skip_space() {
    while (take_one_of(" \t\r\n") >= 0) {
    }
  }

  bool value(Json& out, int depth) {
    skip_space();
    bool ok = true;
    if (take("{")) {
      out.type = Json::Type::Object;
      ok = members(out, "}", depth);
    } else if (take("[")) {
      out.type = Json::Type::Array;
      ok = members(out, "]", depth);
    } else if (take("\"")) {
      out.type = Json::Type::String;
      ok = string(out.string);
    } else if (const bool yes = take("true"); yes || take("false")) {
      out.type = Json::Type::Bool;
      out.number = yes;
    } else if (!take("null")) {
      out.type = Json::Type::Number;
      ok = number(out.number);
    }
    skip_space();
    return ok;
  }

  bool members(Json& out, std::string_view close, int depth) {
    skip_space();
    if (take(close)) {
      return true;
    }
    do {
      if (out.type == Json::Type::Object) {
        skip_space();
        if (!take("\"") || !string(out.keys.emplace_back())) {
          return false;
        }
        if (out.keys.size() > kMaxKeys) {
          return refuse("has more than 1024 keys in an object");
        }
        skip_space();
        if (!take(":")) {
          return false;
        }
      }
      if (depth == kMaxDepth) {
        return refuse("is nested more than 32 deep");
      }
      if (++values_ == kMaxValues) {
        return refuse("has more than 1048576 values");
      }
      if (!value(out.items.emplace_back(), depth + 1)) {
        return false;
      }
    } while (take(","));
    // Other parsers take the last, so the file would mean two things.
    if (std::set<std::string_view>(out.keys.begin(), out.keys.end()).size() <
        out.keys.size()) {
      return refuse("has a key twice in the object that ends");
    }
    return take(close);
  }

  /// Appends digits to `value`, and returns how many.
  int digits(double& value) {
    int count = 0;
    for (int digit; (digit = take_one_of("0123456789")) >= 0; ++count) {
      value = 10 * value + digit;
    }
    return count;
  }

  // Not strtod, which follows the host program's locale.
  bool number(double& out) {
    const bool negative = take("-");
    int decimals = 0;
    if (digits(out) == 0 || (take(".") && (decimals = digits(out)) == 0)) {
      return false;
    }
    double exponent = 0;
    if (take_one_of("eE") >= 0) {
      const bool shrinks = take_one_of("+-") == 1;
      if (digits(exponent) == 0) {
        return false;
      }
      exponent = shrinks ? -exponent : exponent;
    }
    out /= (negative ? -1 : 1) * std::pow(10.0, decimals - exponent);
    return std::isfinite(out);
  }

  bool hex4(uint32_t& code) {
    code = 0;
    for (int i = 0; i < 4; ++i) {
      const int digit = take_one_of("0123456789abcdefABCDEF");
      if (digit < 0) {
        return false;
      }
      code = 16 * code + (digit < 16 ? digit : digit - 6);
    }
    return true;
  }

  bool unicode_escape(std::string& out) {
    uint32_t code, low;
    if (!hex4(code) || (code & 0xFC00) == 0xDC00) {
      return false;
    }
    if ((code & 0xFC00) == 0xD800) {
      if (!take("\\u") || !hex4(low) || (low & 0xFC00) != 0xDC00) {
        return false;
      }
      code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    }
    append_utf8(code, out);
    return true;
  }

  bool string(std::string& out) {
    while (!take("\"")) {
      if (rest_.empty()) {
        return false;
      } else if (!take("\\")) {
        out += rest_[0];
        rest_.remove_prefix(1);
      } else if (const int kind = take_one_of("\"\\/bfnrt"); kind >= 0) {
        out += "\"\\/\b\f\n\r\t"[kind];
      } else if (!take("u") || !unicode_escape(out)) {
        return false;
      }
    }
    return true;
  }

  std::string_view rest_;
  size_t values_ = 0;
  const char* problem_ = "is not valid JSON";
};

} // namespace

const Json& Json::operator[](std::string_view key) const {
  static const Json null;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] == key) {
      return items[i];
    }
  }
  return null;
}

Result<Json> parse_json(std::string_view text, const std::string& name) {
  Json json;
  Parser parser(text);
  if (!parser.document(json)) {
    return fail(
        Error::InvalidProgram,
        "%s %s at byte %zu; export or copy the bundle again",
        name.c_str(),
        parser.problem(),
        text.size() - parser.left());
  }
  return json;
}

Result<Json> read_json(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen(path.c_str(), "rb"), std::fclose);
  std::string text;
  char block[4096];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    text.append(block, std::fread(block, 1, sizeof(block), file.get()));
    if (text.size() > kMaxFileBytes) {
      return fail(
          Error::InvalidProgram, "%s is larger than 16 MB", path.c_str());
    }
  }
  if (!file || std::ferror(file.get())) {
    return fail_to_read(
        path.c_str(), "a bundle is the whole folder that `export` writes");
  }
  return parse_json(text, path);
}

} // namespace moshi
