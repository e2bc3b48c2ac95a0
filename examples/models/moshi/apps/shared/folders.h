/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// What an import and a download share: a bundle is gathered beside its folder,
// and moved there only when it is whole. Python's writers keep the same rules.

#pragma once

#include <optional>

#include "support.h"

namespace moshi::app {

namespace fs = std::filesystem;

constexpr const char* kManifest = "manifest.json";

struct Appender {
  explicit Appender(fs::path file);
  ~Appender();
  Appender(const Appender&) = delete;
  Appender& operator=(const Appender&) = delete;

  void write(const char* data, size_t size) const;

  const fs::path path;
  const int descriptor;
};

/// A folder beside a bundle's own, which one writer at a time holds.
class Workspace {
 public:
  /// Refuses a destination that holds something other than a bundle of ours.
  explicit Workspace(const fs::path& destination);
  ~Workspace();

  const fs::path& place() const {
    return place_;
  }

  /// Makes a folder that goes when this does.
  fs::path scratch() const;

  /// Makes a folder that stays for the next writer, unless it is empty.
  fs::path downloads() const;

  /// Moves one of those folders' files in place of the old bundle's.
  void commit(const fs::path& staged) const;

 private:
  void settle() const;

  const fs::path place_, work_;
  std::optional<Appender> lock_;
};

/// Throws unless `bytes` more fit in `folder`.
void require_room(const fs::path& folder, double bytes);

} // namespace moshi::app
