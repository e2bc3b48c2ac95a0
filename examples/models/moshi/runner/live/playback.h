/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include "live/sample_ring.h"

namespace moshi {

/// The jitter buffer between the worker and the loudspeaker's callback.
class Playback {
 public:
  Playback(size_t capacity, size_t jitter)
      : ring_(capacity), jitter_(jitter), hold_(jitter) {}

  /// For the worker. Takes all of `pcm`, or else none.
  bool offer(const float* pcm, size_t count);

  /// For the worker. Gives up on all that is queued, and on `count` more.
  void discard(size_t count);

  /// For the worker. Running dry before its next offer is no underrun.
  void expect_pause();

  /// For the callback. Returns how many samples it wrote.
  size_t read(float* pcm, size_t count);

  size_t buffered() const {
    return ring_.size();
  }
  uint64_t played() const {
    return played_.get();
  }
  uint64_t dropped() const {
    return refused_.get() + skipped_.get();
  }
  uint64_t underruns() const {
    return underruns_.get();
  }

 private:
  SampleRing ring_;
  const size_t jitter_;

  // The worker writes these. Only the reader can move its end of the ring.
  std::atomic<uint64_t> stale_until_{0};
  std::atomic<uint64_t> pause_at_{0};
  Counter refused_;

  // The reader writes these.
  size_t hold_; // silence still to play once there is audio
  bool playing_ = false;
  bool starved_ = false;
  Counter played_, skipped_, underruns_;
};

} // namespace moshi
