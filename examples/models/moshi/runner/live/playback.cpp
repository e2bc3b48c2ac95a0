/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "live/playback.h"

#include <utility>

namespace moshi {

bool Playback::offer(const float* pcm, size_t count) {
  return count <= ring_.room() && ring_.write(pcm, count) == count;
}

void Playback::discard(size_t count) {
  refused_.add(count);
  stale_until_.store(ring_.written(), std::memory_order_release);
}

void Playback::expect_pause() {
  pause_at_.store(ring_.written(), std::memory_order_release);
}

size_t Playback::read(float* pcm, size_t count) {
  const uint64_t fresh = stale_until_.load(std::memory_order_acquire);
  if (fresh > ring_.taken()) {
    const size_t stale = fresh - ring_.taken();
    skipped_.add(stale);
    ring_.skip(stale);
    playing_ = false;
    hold_ = jitter_;
  }

  if (!playing_) {
    if (ring_.size() == 0) {
      return 0;
    }
    // Counted once audio is back, so that the end of a stream is not one.
    if (std::exchange(starved_, false) &&
        pause_at_.load(std::memory_order_acquire) < ring_.taken()) {
      underruns_.add(1);
    }
    // By time and not by fill, which would round it up to whole frames.
    if (hold_ > 0) {
      hold_ -= std::min(hold_, count);
      return 0;
    }
    playing_ = true;
  }

  const size_t got = ring_.read(pcm, count);
  played_.add(got);
  if (got < count) {
    playing_ = false;
    starved_ = true;
    hold_ = jitter_;
  }
  return got;
}

} // namespace moshi
