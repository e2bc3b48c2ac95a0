/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "live/event_queue.h"

#include <cstdio>
#include <utility>

namespace moshi {

void EventQueue::add(
    moshi_live_event_type type,
    const char* text,
    double start,
    double end) {
  constexpr size_t kMaxEvents = 16384;
  const std::lock_guard<std::mutex> lock(mutex_);
  if (events_.size() == kMaxEvents) {
    events_.pop_front();
    ++dropped_;
  }
  events_.push_back({type, text, start, end});
}

void EventQueue::close(moshi_status status, const char* message) {
  const std::lock_guard<std::mutex> lock(mutex_);
  status_ = status;
  std::snprintf(message_, sizeof(message_), "%s", message);
  last_is_waiting_ = true;
}

bool EventQueue::poll(moshi_live_event& event) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (!events_.empty()) {
    Event& next = events_.front();
    polled_ = std::move(next.text);
    event = {next.type, MOSHI_OK, polled_.c_str(), next.start, next.end};
    events_.pop_front();
    return true;
  }
  if (std::exchange(last_is_waiting_, false)) {
    const auto type = status_ < 0 ? MOSHI_LIVE_ERROR : MOSHI_LIVE_END;
    event = {type, status_, message_, 0, 0};
    return true;
  }
  return false;
}

int64_t EventQueue::dropped() const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return dropped_;
}

} // namespace moshi
