/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "moshi_live.h"

namespace moshi {

/// Carries events from the worker to the thread that polls.
class EventQueue {
 public:
  void add(
      moshi_live_event_type type,
      const char* text,
      double start = 0,
      double end = 0);

  /// Adds the last event. It cannot fail, so it can report a lack of memory.
  void close(moshi_status status, const char* message);

  bool poll(moshi_live_event& event);

  int64_t dropped() const;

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
