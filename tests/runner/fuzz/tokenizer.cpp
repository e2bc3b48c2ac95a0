/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// A tokenizer.model that loads encodes any text, with ids that it has.

#include <cstring>

#include "core/pieces.h"
#include "harness.h"

bool parse(std::string_view input) {
  const std::string path = write_file("tokenizer.model", input);
  const auto model = moshi::read_tokenizer_file(path);
  if (!model.ok()) {
    REQUIRE(std::strstr(moshi::last_error(), path.c_str()) != nullptr);
    return false;
  }
  // The file spells its own pieces, among bytes that are not UTF-8.
  for (const std::string_view text : {input, std::string_view(" ab  é<a>\1")}) {
    for (const int32_t id : moshi::encode_pieces(*model, text)) {
      REQUIRE(id >= 0 && static_cast<size_t>(id) < input.size() / 5);
    }
  }
  return true;
}
