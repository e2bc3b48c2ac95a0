/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// A child of fork() has its parent's memory, and only the thread that forked.

#pragma once

#include <cstdint>
#include <mutex>

namespace moshi {

/// Never 0, and unlike that of any process that this one was forked from. It
/// makes no system call.
uint32_t this_process();

/// fork() waits for each of these, so a child finds it free and what it guards
/// whole. A thread that holds one must not take, make or destroy another, and
/// must not call the user's code.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
};

} // namespace moshi
