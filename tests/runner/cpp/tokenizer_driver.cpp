/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// For each tokenizer.model named, a line of JSON: the ids of each text on
// stdin, where a zero byte ends a text, or else the error.

#include <iostream>

#include "common/text.h"
#include "core/pieces.h"

using namespace moshi;

namespace {

std::string encode(const char* path, const std::vector<std::string>& texts) {
  const Result<TokenizerFile> model = read_tokenizer_file(path);
  if (!model.ok()) {
    return json_string(last_error());
  }
  std::string lists;
  for (const std::string& text : texts) {
    std::string list;
    for (const int32_t id : encode_pieces(*model, text)) {
      append_item(list, std::to_string(id));
    }
    append_item(lists, "[" + list + "]");
  }
  return "[" + lists + "]";
}

} // namespace

int main(int argc, char** argv) {
  std::vector<std::string> texts;
  for (std::string text; std::getline(std::cin, text, '\0');) {
    texts.push_back(text);
  }
  for (int i = 1; i < argc; ++i) {
    std::cout << encode(argv[i], texts) << "\n";
  }
}
