/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "common/fork.h"

#include <pthread.h>

#include <unordered_set>

namespace moshi {
namespace {

uint32_t process = 1;

struct Registry {
  std::mutex mutex;
  std::unordered_set<std::mutex*> members;
};

Registry& registry();

void lock_all() {
  registry().mutex.lock();
  for (std::mutex* member : registry().members) {
    member->lock();
  }
}

void unlock_all() {
  for (std::mutex* member : registry().members) {
    member->unlock();
  }
  registry().mutex.unlock();
}

/// Never freed, since a model may be closed while the process exits.
Registry& registry() {
  static Registry& all = *new Registry;
  return all;
}

[[maybe_unused]] const int watching = pthread_atfork(lock_all, unlock_all, [] {
  ++process;
  unlock_all();
});

} // namespace

uint32_t this_process() {
  return process;
}

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard<std::mutex> lock(registry().mutex);
  registry().members.insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard<std::mutex> lock(registry().mutex);
  registry().members.erase(this);
}

} // namespace moshi
