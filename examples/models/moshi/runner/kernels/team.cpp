/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "kernels/team.h"

#include <chrono>

#include <executorch/extension/threadpool/threadpool_guard.h>
#include <executorch/runtime/kernel/thread_parallel_interface.h>

namespace moshi {
namespace {

using executorch::extension::threadpool::NoThreadPoolGuard;
using Clock = std::chrono::steady_clock;

// Longer than the gaps within a frame, and nothing beside the wait for audio.
constexpr std::chrono::microseconds kPatience{300};
// After this, the thread that we wait for may need our core.
constexpr std::chrono::microseconds kShortWait{30};

thread_local Team* current = nullptr;

/// False if `ready` has not come to hold within kPatience.
template <typename Ready>
bool spin_until(Ready ready) {
  const Clock::time_point start = Clock::now();
  for (;;) {
    for (int i = 0; i < 32; ++i) {
      if (ready()) {
        return true;
      }
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
    const Clock::duration waited = Clock::now() - start;
    if (waited > kPatience) {
      return false;
    }
    if (waited > kShortWait) {
      std::this_thread::yield();
    }
  }
}

struct Items {
  int64_t begin, end;
};

/// A quarter of what is left, so that a slow core never holds much. The owner
/// takes from the front, which keeps its reads in order.
Items take(std::atomic<uint64_t>& stretch, bool own) {
  uint64_t left = stretch.load(std::memory_order_relaxed);
  for (;;) {
    const int64_t begin = left & 0xffffffff, end = left >> 32;
    const int64_t count = (end - begin + 3) / 4;
    if (count == 0 ||
        stretch.compare_exchange_weak(
            left,
            own ? left + count : left - (count << 32),
            std::memory_order_acquire)) {
      return own ? Items{begin, begin + count} : Items{end - count, end};
    }
  }
}

void alone(int64_t begin, int64_t end, Work work) {
  for (int64_t i = begin; i < end; ++i) {
    work(static_cast<int>(i));
  }
}

} // namespace

std::unique_ptr<Team> Team::start(int size) {
  std::unique_ptr<Team> team(new Team(size));
  for (int member = 1; member < size; ++member) {
    team->threads_.emplace_back(&Team::serve, team.get(), member);
  }
  return team;
}

Team::~Team() {
  {
    const std::lock_guard<std::mutex> lock(sleep_);
    stop_ = true;
    ++jobs_;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

void Team::run(int count, Work work) {
  if (threads_.empty() || busy_.exchange(true, std::memory_order_acquire)) {
    return alone(0, count, work);
  }
  work_ = work;
  unfinished_.store(count, std::memory_order_relaxed);
  const uint64_t size = stretches_.size(), items = count;
  for (uint64_t i = 0; i < size; ++i) {
    stretches_[i].left.store(
        (items * (i + 1) / size) << 32 | items * i / size,
        std::memory_order_release);
  }
  ++jobs_;
  if (sleepers_ > 0) {
    const std::lock_guard<std::mutex> lock(sleep_);
    wake_.notify_all();
  }
  sweep(0);
  while (!spin_until([&] { return unfinished_ == 0; })) {
  }
  busy_.store(false, std::memory_order_release);
}

/// A job cannot end while this holds one of its items, so all that it does is
/// of one job.
void Team::sweep(size_t member) {
  int done = 0;
  for (size_t i = 0; i < stretches_.size(); ++i) {
    Stretch& stretch = stretches_[(member + i) % stretches_.size()];
    for (Items items;
         items = take(stretch.left, i == 0), items.begin < items.end;) {
      alone(items.begin, items.end, *work_);
      done += static_cast<int>(items.end - items.begin);
    }
  }
  if (done > 0) {
    unfinished_.fetch_sub(done, std::memory_order_release);
  }
}

void Team::serve(size_t member) {
  for (uint32_t seen = 0; !stop_; sweep(member)) {
    const auto has_job = [&] { return jobs_ != seen; };
    if (!spin_until(has_job)) {
      std::unique_lock<std::mutex> lock(sleep_);
      ++sleepers_;
      wake_.wait(lock, has_job);
      --sleepers_;
    }
    seen = jobs_;
  }
}

TeamScope::TeamScope(Team* team)
    : pool_was_off_(NoThreadPoolGuard::is_enabled()) {
  current = team;
  NoThreadPoolGuard::set_enabled(pool_was_off_ || team != nullptr);
}

TeamScope::~TeamScope() {
  current = nullptr;
  NoThreadPoolGuard::set_enabled(pool_was_off_);
}

void share_items(int count, Work work) {
  if (current != nullptr) {
    current->run(count, work);
  } else {
    executorch::extension::parallel_for(
        0, count, 1, [&](int64_t begin, int64_t end) {
          alone(begin, end, work);
        });
  }
}

} // namespace moshi
