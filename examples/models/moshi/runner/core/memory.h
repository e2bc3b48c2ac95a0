/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <memory>

namespace moshi {

/// Whether this process could take that much more. Nothing is kept or touched.
inline bool has_room(int64_t mapped, int64_t unshared) {
  const auto reserve = [](int64_t wanted, int protection) {
    const auto bytes = static_cast<size_t>(std::max<int64_t>(wanted, 1));
    const auto release = [bytes](void* start) { munmap(start, bytes); };
    void* const start =
        mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return std::unique_ptr<void, decltype(release)>(
        start == MAP_FAILED ? nullptr : start, release);
  };
  const auto addresses = reserve(mapped, PROT_NONE);
  return addresses && reserve(unshared, PROT_READ | PROT_WRITE);
}

/// What that many threads reserve.
inline int64_t stack_bytes(int threads) {
  pthread_attr_t defaults;
  size_t bytes = 0;
  if (pthread_attr_init(&defaults) == 0) {
    pthread_attr_getstacksize(&defaults, &bytes);
    pthread_attr_destroy(&defaults);
  }
  return threads * static_cast<int64_t>(bytes);
}

} // namespace moshi
