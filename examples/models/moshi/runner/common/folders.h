/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

namespace moshi {

/// No message should repeat one, since it may hold a password or a signature.
inline bool is_address(const std::string& path) {
  std::error_code ignored;
  // Anywhere, since the caller may have made the path absolute.
  return path.find(":/", 2) != path.npos &&
      !std::filesystem::exists(path, ignored);
}

/// What `path` is, if it is something to export and not a bundle; else null.
inline const char* source_kind(const std::string& path) {
  namespace fs = std::filesystem;
  const auto exists = [&](const char* name) {
    std::error_code ignored;
    return fs::exists(path + name, ignored);
  };
  if (exists("")) {
    return !exists("/manifest.json") &&
            (exists("/config.json") || exists("/model.safetensors"))
        ? "is a checkpoint"
        : nullptr;
  }
  std::error_code ignored;
  const bool two_parts = std::count(path.begin(), path.end(), '/') == 1 &&
      path.front() != '.' && path.front() != '/' && path.back() != '/';
  return two_parts && !fs::exists(fs::path(path).parent_path(), ignored)
      ? "is no folder, and looks like a hub id"
      : nullptr;
}

} // namespace moshi
