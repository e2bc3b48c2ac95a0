/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include "bundle/tokenizer_file.h"

namespace moshi {

/// The ids that SentencePiece gives for valid UTF-8. That library is in none of
/// ExecuTorch's wheels or frameworks, and this much of it is small.
std::vector<int32_t> encode_pieces(
    const TokenizerFile& model,
    std::string_view text);

} // namespace moshi
