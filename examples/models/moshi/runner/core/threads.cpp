/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/threads.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <system_error>
#include <thread>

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

std::mutex mutex;
int holders = 0;
int pool_size = 0;
std::weak_ptr<Team> shared_team;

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

Error start_threads(int size, std::shared_ptr<Team>& team) {
  // ExecuTorch's pool aborts or hangs if a thread cannot start, and it begins
  // with one for each core.
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  if (!has_room(0, stack_bytes(std::max(size, cores) + size))) {
    return fail(Error::MemoryAllocationFailed, "no room for threads");
  }
  try {
    team = Team::start(size);
  } catch (const std::system_error& error) {
    return fail(
        Error::Internal,
        "cannot start %d threads (%s); ask for fewer",
        size,
        error.what());
  }
  auto* pool = executorch::extension::threadpool::get_threadpool();
  if (pool == nullptr) {
    return fail(Error::Internal, "ExecuTorch cannot start its thread pool");
  }
  pool->_unsafe_reset_threadpool(size);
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
    MOSHI_TRY(start_threads(pool_size, team_));
    shared_team = team_;
  } else if (threads > 0 && threads != pool_size) {
    return fail(
        Error::InvalidArgument,
        "threads is %d, but an open model uses %d; close it first, or pass 0",
        threads,
        pool_size);
  }
  team_ = shared_team.lock();
  ++holders;
  count_ = pool_size;
  return Error::Ok;
}

ThreadLease::~ThreadLease() {
  const std::lock_guard<std::mutex> lock(mutex);
  holders -= count_ > 0;
}

} // namespace moshi
