/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace moshi {

/// A wait-free queue of samples, for one writing and one reading thread.
class SampleRing {
 public:
  explicit SampleRing(size_t capacity) : samples_(capacity) {}

  /// For the writer. Returns how many fitted.
  size_t write(const float* pcm, size_t count) {
    const uint64_t end = written();
    count = std::min(count, room());
    const size_t at = end % samples_.size();
    const size_t first = std::min(count, samples_.size() - at);
    std::copy_n(pcm, first, samples_.data() + at);
    std::copy_n(pcm + first, count - first, samples_.data());
    written_.store(end + count, std::memory_order_release);
    return count;
  }

  /// For the reader. Returns how many there were.
  size_t read(float* pcm, size_t count) {
    count = std::min(count, size());
    const size_t at = taken() % samples_.size();
    const size_t first = std::min(count, samples_.size() - at);
    std::copy_n(samples_.data() + at, first, pcm);
    std::copy_n(samples_.data(), count - first, pcm + first);
    skip(count);
    return count;
  }

  /// For the reader, with `count` at most size().
  void skip(size_t count) {
    taken_.store(taken() + count, std::memory_order_release);
  }

  uint64_t written() const {
    return written_.load(std::memory_order_acquire);
  }

  uint64_t taken() const {
    return taken_.load(std::memory_order_acquire);
  }

  size_t size() const {
    // A third thread can see both ends move between these two loads.
    const uint64_t start = taken();
    return std::min<uint64_t>(written() - start, samples_.size());
  }

  size_t room() const {
    return samples_.size() - size();
  }

 private:
  static_assert(std::atomic<uint64_t>::is_always_lock_free);

  std::vector<float> samples_;
  std::atomic<uint64_t> written_{0};
  std::atomic<uint64_t> taken_{0};
};

/// A count that one thread raises and any may read. Unlike fetch_add, which is
/// a retry loop before ARMv8.1, this is wait-free everywhere.
class Counter {
 public:
  void add(uint64_t amount) {
    value_.store(get() + amount, std::memory_order_relaxed);
  }

  uint64_t get() const {
    return value_.load(std::memory_order_relaxed);
  }

 private:
  std::atomic<uint64_t> value_{0};
};

} // namespace moshi
