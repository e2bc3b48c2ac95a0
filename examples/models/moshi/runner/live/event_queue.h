/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdio>
#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "moshi_live.h"

namespace moshi {

/// Carries events from the worker to the thread that polls.
class EventQueue {
 public:
  void add(
      moshi_live_event_type type,
      const char* text,
      double start = 0,
      double end = 0) {
    constexpr size_t kMaxEvents = 16384;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (events_.size() == kMaxEvents) {
      events_.pop_front();
      ++dropped_;
    }
    events_.push_back({type, text, start, end});
  }

  /// Adds the last event. It cannot fail, so it can report a lack of memory.
  void close(moshi_status status, const char* message) {
    const std::lock_guard<std::mutex> lock(mutex_);
    status_ = status;
    std::snprintf(message_, sizeof(message_), "%s", message);
    last_is_waiting_ = true;
  }

  bool poll(moshi_live_event& event) {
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

  int64_t dropped() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return dropped_;
  }

 private:
  struct Event {
    moshi_live_event_type type;
    std::string text;
    double start;
    double end;
  };

  mutable std::mutex mutex_;
  std::deque<Event> events_;
  std::string polled_; // the text that the caller is looking at
  int64_t dropped_ = 0;

  bool last_is_waiting_ = false;
  moshi_status status_ = MOSHI_OK;
  char message_[1024] = "";
};

} // namespace moshi
