/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bundle/json.h"

namespace moshi {

struct Manifest;

struct ListedFile {
  std::string name;
  int64_t bytes;
  std::string xxh64;
};

/// Checks the manifest against its own checksum, and gives the files that it
/// has checksums for: none in an early bundle. `path` is for the message.
Result<std::vector<ListedFile>> read_listing(
    const Json& manifest,
    const std::string& path);

/// Whether the file is there, can be opened, and has that size.
Error check_size(const std::string& path, int64_t bytes);

/// Reads the whole file.
Error check_file(const std::string& path, const ListedFile& listed);

/// The files that a stream may read, unless they have passed before and have
/// not changed since.
Error check_for_use(const Manifest& manifest);

/// Only that each program is there, and has its size.
Error check_sizes(const Manifest& manifest);

/// Every file, whatever is known of it.
Error check_in_full(const Manifest& manifest);

} // namespace moshi
