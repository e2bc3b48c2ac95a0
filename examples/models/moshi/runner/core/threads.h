/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <memory>

#include "common/error.h"
#include "kernels/team.h"

namespace moshi {

/// A model's hold on the process's threads: our team, and ExecuTorch's pool.
/// Loaded programs point into the pool, so it can change size only while no
/// model holds it.
class ThreadLease {
 public:
  ThreadLease() = default;
  ThreadLease(const ThreadLease&) = delete;
  ThreadLease& operator=(const ThreadLease&) = delete;
  ~ThreadLease();

  /// 0 takes the size in use, or else picks one.
  Error acquire(int threads);

  int count() const {
    return count_;
  }

  Team* team() const {
    return team_.get();
  }

 private:
  std::shared_ptr<Team> team_;
  int count_ = 0;
};

} // namespace moshi
