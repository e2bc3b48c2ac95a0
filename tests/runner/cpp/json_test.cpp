/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/json.h"

#include "check.h"

using moshi::parse_json;

TEST(json_reads_every_kind_of_value) {
  const auto json = parse_json(
      "\xEF\xBB\xBF { \"a\" : [1, -2.5e2, 0.125, 1E-2, true, null, []],\r\n"
      R"("s": "q\"\\\n\u00e9\u2581\ud83d\ude00", "o": {}} )",
      "test");
  CHECK(json.ok());
  const auto& a = (*json)["a"].items;
  CHECK(a.size() == 7 && a[0].number == 1 && a[1].number == -250);
  CHECK(a[2].number == 0.125 && a[3].number == 0.01 && a[4].number == 1);
  CHECK(a[5].type == moshi::Json::Type::Null);
  CHECK((*json)["s"].string == "q\"\\\n\xC3\xA9\xE2\x96\x81\xF0\x9F\x98\x80");
  CHECK((*json)["absent"].type == moshi::Json::Type::Null);
}

TEST(json_refuses_damage) {
  const std::string whole = R"({"a": [1.5e1, "\ud83d\ude00", false]})";
  for (size_t length = 0; length < whole.size(); ++length) {
    CHECK(!parse_json(whole.substr(0, length), "test").ok());
  }
  for (const char* text :
       {"[1,]", "{1:2}", "1 2", "1e999", "-", R"("\x")", R"("\udc00")"}) {
    CHECK(!parse_json(text, "test").ok());
  }
  CHECK(!parse_json(std::string(100000, '['), "deep.json").ok());
  CHECK(std::string(moshi::last_error()).find("deep.json") == 0);
}
