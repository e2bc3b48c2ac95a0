/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "folders.h"

namespace moshi::app {
namespace {

fs::path aside(const fs::path& place) {
  return place.string() + ".replaced";
}

} // namespace

fs::path place_for_bundle(const fs::path& destination) {
  fs::path place = fs::absolute(destination).lexically_normal();
  if (!place.has_filename()) {
    place = place.parent_path();
  }
  if (!fs::exists(place) && fs::exists(aside(place) / kManifest)) {
    fs::rename(aside(place), place);
  }
  if (fs::exists(place) && !fs::exists(place / kManifest) &&
      !(fs::is_directory(place) && fs::is_empty(place))) {
    throw Failure{
        MOSHI_ERROR_ARGUMENT,
        place.string() + " exists and is not a bundle; choose another"};
  }
  return place;
}

void require_room(const fs::path& folder, double bytes) {
  const auto room = static_cast<double>(fs::space(folder).available);
  if (bytes > room) {
    throw Failure{
        MOSHI_ERROR_MEMORY,
        "the bundle needs " + size_text(bytes) + " of storage, and " +
            size_text(room) + " is free; make room first"};
  }
}

void put_in_place(const fs::path& staged, const fs::path& place) {
  const fs::path old = aside(place);
  fs::remove_all(old);
  const bool replaces = fs::exists(place);
  if (replaces) {
    fs::rename(place, old);
  }
  try {
    fs::rename(staged, place);
  } catch (const fs::filesystem_error&) {
    if (replaces) {
      fs::rename(old, place);
    }
    throw;
  }
  std::error_code ignored;
  fs::remove_all(old, ignored);
}

} // namespace moshi::app
