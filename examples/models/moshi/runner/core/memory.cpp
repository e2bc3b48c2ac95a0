/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>

namespace moshi {
namespace {

class Reservation {
 public:
  Reservation(int64_t bytes, int protection)
      : bytes_(static_cast<size_t>(std::max<int64_t>(bytes, 1))),
        start_(mmap(
            nullptr,
            bytes_,
            protection,
            MAP_PRIVATE | MAP_ANONYMOUS,
            -1,
            0)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    if (ok()) {
      munmap(start_, bytes_);
    }
  }

  bool ok() const {
    return start_ != MAP_FAILED;
  }

 private:
  size_t bytes_;
  void* start_;
};

} // namespace

bool has_room(int64_t mapped, int64_t unshared) {
  const Reservation addresses(mapped, PROT_NONE);
  return addresses.ok() && Reservation(unshared, PROT_READ | PROT_WRITE).ok();
}

int64_t stack_bytes(int threads) {
  pthread_attr_t defaults;
  size_t bytes = 0;
  if (pthread_attr_init(&defaults) == 0) {
    pthread_attr_getstacksize(&defaults, &bytes);
    pthread_attr_destroy(&defaults);
  }
  return threads * static_cast<int64_t>(bytes);
}

Error out_of_memory(const Manifest& manifest, int threads) {
  const auto megabytes = [](int64_t bytes) {
    return static_cast<long long>((bytes + 999999) / 1000000);
  };
  const Memory& memory = manifest.memory;
  return fail(
      Error::MemoryAllocationFailed,
      "out of memory: %s needs %lld MB (%lld mapped, %lld private), %lld more "
      "for each further stream, and %lld of addresses for its threads; free "
      "some, raise the process's limit, or export a smaller bundle",
      manifest.folder.c_str(),
      megabytes(memory.mapped + memory.unshared()),
      megabytes(memory.mapped),
      megabytes(memory.unshared()),
      megabytes(memory.caches),
      megabytes(stack_bytes(2 * std::max(threads - 1, 0))));
}

} // namespace moshi
