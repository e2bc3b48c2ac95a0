/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/threads.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "common/fork.h"
#include "core/memory.h"

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#if __has_include(<executorch/extension/threadpool/threadpool.h>)
#include <executorch/extension/threadpool/cpuinfo_utils.h>
#include <executorch/extension/threadpool/threadpool.h>
#else
// The wheel exports these without their headers.
namespace executorch::extension {
namespace threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t count);
};
ThreadPool* get_threadpool();
} // namespace threadpool
namespace cpuinfo {
uint32_t get_num_performant_cores();
}
} // namespace executorch::extension
#endif

namespace moshi {
namespace {

using executorch::extension::threadpool::get_threadpool;

// None of these has a destructor: a model may be closed as the process exits.
std::mutex& mutex = *new ForkSafeMutex;
int holders = 0;
int pool_size = 0;
Team* shared_team = nullptr;
std::atomic<uint32_t> started_in{0}; // the process that has the threads

/// 0 where the cores are not known to differ, as on x86.
uint32_t fast_cores() {
#if defined(__APPLE__)
  // ExecuTorch goes by a list of slow cores, which lacks some of Apple's.
  int32_t count = 0;
  size_t size = sizeof(count);
  const char* const name = "hw.perflevel0.physicalcpu";
  if (sysctlbyname(name, &count, &size, nullptr, 0) == 0 && count > 0) {
    return static_cast<uint32_t>(count);
  }
#endif
  return executorch::extension::cpuinfo::get_num_performant_cores();
}

int default_size() {
  // A frame waits on memory, which a few cores are enough to keep busy.
  constexpr uint32_t kEnough = 8;
  const uint32_t all = std::thread::hardware_concurrency();
  const uint32_t fast = fast_cores();
  return static_cast<int>(
      std::clamp(fast > 0 ? std::min(fast, all) : all, 1u, kEnough));
}

/// ExecuTorch joins its pool's threads at exit, and would wait for ever for the
/// parent's. Asked for the pool in a child, it abandons that one.
void replace_inherited_pool() {
  if (started_in != this_process()) {
    get_threadpool();
  }
}

/// A team of the parent's can be neither stopped nor freed, so it is left.
Error start_threads(int size) {
  // ExecuTorch's pool aborts or hangs if a thread cannot start, and it begins
  // with one for each core.
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  if (!has_room(0, stack_bytes(std::max(size, cores) + size))) {
    return fail(Error::MemoryAllocationFailed, "no room for threads");
  }
  std::unique_ptr<Team> team;
  try {
    team = Team::start(size);
  } catch (const std::system_error& error) {
    return fail(
        Error::Internal,
        "cannot start %d threads (%s); ask for fewer",
        size,
        error.what());
  }
  // ExecuTorch's operators ask for the pool even where they leave it asleep.
  if (get_threadpool() == nullptr) {
    return fail(Error::Internal, "ExecuTorch cannot start its thread pool");
  }
  if (started_in == 0) {
    std::atexit(replace_inherited_pool); // runs before the pool's destructor
  }
  shared_team = team.release();
  started_in = this_process();
  return Error::Ok;
}

} // namespace

Error ThreadLease::acquire(int threads) {
  constexpr int kMaxThreads = 256;
  if (threads < 0 || threads > kMaxThreads) {
    return fail(
        Error::InvalidArgument,
        "threads must be from 0 to %d, not %d",
        kMaxThreads,
        threads);
  }
  const std::lock_guard<std::mutex> lock(mutex);
  if (holders == 0) {
    pool_size = threads > 0 ? threads : default_size();
  } else if (threads > 0 && threads != pool_size) {
    return fail(
        Error::InvalidArgument,
        "threads is %d, but an open model uses %d; close it first, or pass 0",
        threads,
        pool_size);
  }
  if (holders == 0 || started_in != this_process()) {
    MOSHI_TRY(start_threads(pool_size));
  }
  ++holders;
  count_ = pool_size;
  return Error::Ok;
}

void ThreadLease::size_pool() const {
  const std::lock_guard<std::mutex> lock(mutex);
  get_threadpool()->_unsafe_reset_threadpool(count_);
}

Result<Team*> ThreadLease::team() const {
  if (started_in != this_process()) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (started_in != this_process()) {
      MOSHI_TRY(start_threads(count_));
    }
  }
  return shared_team;
}

ThreadLease::~ThreadLease() {
  const std::lock_guard<std::mutex> lock(mutex);
  if (count_ > 0 && --holders == 0 && started_in == this_process()) {
    delete shared_team;
  }
}

} // namespace moshi
