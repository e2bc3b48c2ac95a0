/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// exit() destroys ExecuTorch's thread pool under any thread that still runs a
// model. An exit handler runs first, and brings those threads to rest.

#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>

#include "support.h"

// The wheel exports this without its header.
namespace executorch::extension::threadpool {
class ThreadPool;
ThreadPool* get_threadpool();
} // namespace executorch::extension::threadpool

using namespace moshi::app;

namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int inside = 0;
  bool closed = false;
  std::set<moshi_live*> lives;
};

/// Never destroyed: threads wait at it until the process is gone.
Gate& gate = *new Gate;
thread_local int depth = 0;

void close_gate() {
  std::unique_lock<std::mutex> lock(gate.mutex);
  if (!gate.closed) {
    gate.closed = true;
    // The exiting thread must not wait for itself, here or in a later handler.
    gate.inside -= depth++ > 0;
  }
  gate.changed.wait(lock, [] { return gate.inside == 0; });
  for (moshi_live* live : gate.lives) {
    moshi_live_stop(live);
  }
}

/// Handlers and static destructors run last to first. One handler covers the
/// making of the pool, and the other comes before its destructor.
bool install_handlers() {
  std::atexit(close_gate);
  const moshi::LogCapture capture;
  executorch::extension::threadpool::get_threadpool();
  return std::atexit(close_gate) == 0;
}

} // namespace

void moshi_app_enter(void) {
  if (depth++ == 0) {
    std::unique_lock<std::mutex> lock(gate.mutex);
    gate.changed.wait(lock, [] { return !gate.closed; });
    ++gate.inside;
  }
  [[maybe_unused]] static const bool installed = install_handlers();
}

void moshi_app_leave(void) {
  if (--depth == 0) {
    const std::lock_guard<std::mutex> lock(gate.mutex);
    --gate.inside;
    gate.changed.notify_all();
  }
}

moshi_status moshi_app_live_start(
    moshi_session* session,
    const moshi_live_options* options,
    moshi_live** live) {
  const Entered entered;
  return guarded(__func__, live != nullptr, [&] {
    *live = nullptr;
    moshi_live* started = nullptr;
    checked(moshi_live_start(session, options, &started));
    std::unique_ptr<moshi_live, void (*)(moshi_live*)> owner(
        started, moshi_live_close);
    const std::lock_guard<std::mutex> lock(gate.mutex);
    gate.lives.insert(started);
    *live = owner.release();
  });
}

void moshi_app_live_close(moshi_live* live) {
  const Entered entered;
  {
    const std::lock_guard<std::mutex> lock(gate.mutex);
    gate.lives.erase(live);
  }
  moshi_live_close(live);
}

int32_t moshi_app_claim(int32_t* flag) {
  return __atomic_exchange_n(flag, 1, __ATOMIC_ACQUIRE) == 0;
}

void moshi_app_release(int32_t* flag) {
  __atomic_store_n(flag, 0, __ATOMIC_RELEASE);
}
