/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// The control: it breaks the contract, which the sanitizer must report.

#include <thread>

#include "live/playback.h"

int main() {
  moshi::Playback playback(8, 100);
  const float sample = 1;
  playback.offer(&sample, 1);
  const auto read = [&] {
    float out;
    playback.read(&out, 1);
  };
  // Relaxed, so that the sanitizer sees no order between the two.
  std::atomic<bool> done{false};
  std::thread other([&] {
    read();
    done.store(true, std::memory_order_relaxed);
  });
  while (!done.load(std::memory_order_relaxed)) {
    std::this_thread::yield();
  }
  read();
  other.join();
}
