/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// What an import and a download share: a bundle is gathered beside its place,
// and moved there only when it is whole.

#pragma once

#include "support.h"

namespace moshi::app {

namespace fs = std::filesystem;

constexpr const char* kManifest = "manifest.json";

/// `destination` made absolute, unless it holds something that is no bundle.
/// A bundle that a killed put_in_place() had moved aside comes back first.
fs::path place_for_bundle(const fs::path& destination);

/// Throws unless `bytes` more fit in `folder`.
void require_room(const fs::path& folder, double bytes);

/// Replaces `place`, and all that it holds.
void put_in_place(const fs::path& staged, const fs::path& place);

} // namespace moshi::app
