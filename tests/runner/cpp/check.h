/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <map>
#include <stdexcept>
#include <string>

namespace testing {

inline std::map<std::string, void (*)()> tests;
inline std::string bundle; // a small translation bundle, from the command line

} // namespace testing

#define TEST(name)                                                             \
  static void name();                                                          \
  static const bool name##_added = testing::tests.emplace(#name, name).second; \
  static void name()

#define CHECK(...)                                                      \
  do {                                                                  \
    if (!(__VA_ARGS__)) {                                               \
      throw std::runtime_error(                                         \
          __FILE__ ":" + std::to_string(__LINE__) + ": " #__VA_ARGS__); \
    }                                                                   \
  } while (false)
