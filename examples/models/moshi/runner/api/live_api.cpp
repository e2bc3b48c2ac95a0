/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Checks arguments, and keeps exceptions on this side.

#include <algorithm>
#include <new>
#include <system_error>

#include "live/live_session.h"
#include "moshi_live.h"

using moshi::refuse;

struct moshi_live : moshi::LiveSession {
  using LiveSession::LiveSession;
};

namespace {

constexpr moshi::SessionCalls kCalls = {
    moshi_pull,
    moshi_push,
    moshi_push_text,
    moshi_next_speaker,
    moshi_finish,
    moshi_get_stats};

/// Runs `body`, if every pointer that it needs is there.
template <typename Body>
moshi_status guarded(const char* function, bool has_pointers, Body body) {
  try {
    if (!has_pointers) {
      const std::string message = std::string(function) + " got a null pointer";
      return refuse(MOSHI_ERROR_ARGUMENT, message.c_str());
    }
    return body();
  } catch (const std::bad_alloc&) {
    return refuse(MOSHI_ERROR_MEMORY, "the live session ran out of memory");
  } catch (const std::system_error&) {
    return refuse(MOSHI_ERROR_RUNTIME, "the system cannot start a thread");
  }
}

const char* fault_in(const moshi_live_options& options) {
  if (options.jitter_ms < 0 || options.jitter_ms > 2000) {
    return "jitter_ms must be from 0 to 2000";
  }
  if (options.max_lag_ms < 240 || options.max_lag_ms > 120000) {
    return "max_lag_ms must be from 240 to 120000";
  }
  if (options.max_lag_ms < options.jitter_ms + 160) {
    return "max_lag_ms must be 160 or more over jitter_ms";
  }
  const float threshold = options.end_of_turn_threshold;
  if (!(threshold >= 0 && threshold <= 1)) {
    return "end_of_turn_threshold must be from 0 to 1";
  }
  return nullptr;
}

} // namespace

moshi_live_options moshi_live_default_options(void) {
  moshi_live_options options{};
  options.jitter_ms = 60;
  options.max_lag_ms = 1000;
  options.end_of_turn_threshold = 0.5f;
  return options;
}

moshi_status moshi_live_start(
    moshi_session* session,
    const moshi_live_options* options,
    moshi_live** live) {
  if (live != nullptr) {
    *live = nullptr;
  }
  return guarded(__func__, session && live, [&] {
    const auto chosen = options ? *options : moshi_live_default_options();
    if (const char* fault = fault_in(chosen)) {
      return refuse(MOSHI_ERROR_ARGUMENT, fault);
    }
    moshi_info info{};
    const moshi_status status = moshi_get_info(session, &info);
    if (status == MOSHI_OK) {
      *live = new moshi_live(kCalls, session, info, chosen);
    }
    return status;
  });
}

size_t moshi_live_write(moshi_live* live, const float* pcm, size_t count) {
  return live && pcm ? live->write(pcm, count) : 0;
}

size_t moshi_live_read(moshi_live* live, float* pcm, size_t count) {
  if (pcm == nullptr || count == 0) {
    return 0;
  }
  const size_t got = live ? live->read(pcm, count) : 0;
  std::fill(pcm + got, pcm + count, 0.0f);
  return got;
}

moshi_status moshi_live_push_text(moshi_live* live, const char* text) {
  return guarded(__func__, live && text, [&] { return live->cue(text); });
}

moshi_status moshi_live_next_speaker(moshi_live* live) {
  return guarded(__func__, live, [&] { return live->cue(std::nullopt); });
}

moshi_status moshi_live_finish(moshi_live* live) {
  return guarded(__func__, live, [&] {
    live->finish();
    return MOSHI_OK;
  });
}

int32_t moshi_live_poll(moshi_live* live, moshi_live_event* event) {
  return live && event && live->poll(*event);
}

moshi_status moshi_live_get_stats(
    const moshi_live* live,
    moshi_live_stats* stats) {
  return guarded(__func__, live && stats, [&] {
    *stats = live->stats();
    return MOSHI_OK;
  });
}

void moshi_live_stop(moshi_live* live) {
  if (live != nullptr) {
    live->stop();
  }
}

void moshi_live_close(moshi_live* live) {
  delete live;
}
