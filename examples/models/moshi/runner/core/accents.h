/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <string>
#include <string_view>

namespace moshi {

/// Joins letters and separate accents, as Unicode's form NFC does, in Latin,
/// Greek, Cyrillic, kana and Hangul. macOS can give them apart, unlike the text
/// that the models were trained on. `text` must be valid UTF-8.
std::string join_accents(std::string_view text);

} // namespace moshi
