/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

/*
 * program BUNDLE < floats: an app built on a released commit's headers. It
 * prints the text of an offline run, then that of a live one. Each struct is
 * alone on the stack, so ASan stops a library that fills a larger one.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "moshi_live.h"

#define REQUIRE(condition)                                          \
  if (!(condition)) {                                               \
    fprintf(stderr, "line %d: %s\n", __LINE__, moshi_last_error()); \
    exit(1);                                                        \
  }

static float clip[240000];

static void offline(moshi_session* session, size_t count) {
  float pcm[1920];
  moshi_output output;
  moshi_stats stats;
  moshi_status status;
  REQUIRE(moshi_push(session, clip, count) == MOSHI_OK);
  REQUIRE(moshi_finish(session) == MOSHI_OK);
  while ((status = moshi_pull(session, pcm, 1920, &output)) == MOSHI_OK) {
    REQUIRE(output.end_of_turn == -1 && output.word_end >= output.word_start);
    fputs(output.text, stdout);
  }
  REQUIRE(status == MOSHI_END);
  REQUIRE(moshi_get_stats(session, &stats) == MOSHI_OK);
  REQUIRE(stats.frames > 60 && stats.sum.total > 0 && !stats.tail_capped);
}

static void live(moshi_session* session, size_t count) {
  moshi_live_options options = moshi_live_default_options();
  moshi_live* running;
  moshi_live_event event = {0};
  moshi_live_stats stats;
  REQUIRE(options.jitter_ms == 60 && options.end_of_turn_threshold == 0.5f);
  options.max_lag_ms = 60000;
  options.discard_audio = 1;
  REQUIRE(moshi_live_start(session, &options, &running) == MOSHI_OK);
  REQUIRE(moshi_live_write(running, clip, count) == count);
  REQUIRE(moshi_live_finish(running) == MOSHI_OK);
  while (event.type != MOSHI_LIVE_END) {
    REQUIRE(event.type != MOSHI_LIVE_ERROR);
    if (moshi_live_poll(running, &event) && event.type == MOSHI_LIVE_TEXT) {
      fputs(event.text, stdout);
    }
  }
  REQUIRE(moshi_live_get_stats(running, &stats) == MOSHI_OK);
  REQUIRE(stats.frames > 60 && stats.end_of_turn == -1 && !stats.tail_capped);
  moshi_live_close(running);
}

int main(int argc, char** argv) {
  const size_t count = fread(clip, sizeof(float), 240000, stdin);
  moshi_options options = moshi_default_options();
  moshi_session* session;
  moshi_info info;
  REQUIRE(argc == 2 && options.max_tail_seconds == 20 && options.cfg_coef < 0);
  options.temperature = options.text_temperature = 0;
  options.threads = 1;
  REQUIRE(moshi_open(argv[1], &options, &session) == MOSHI_OK);
  REQUIRE(moshi_get_info(session, &info) == MOSHI_OK);
  REQUIRE(strcmp(info.task, "translation") == 0 && info.frame_size == 1920);
  REQUIRE(info.threads == 1 && info.text_logits > 0 && !info.has_prompt);
  offline(session, count);
  puts("");
  REQUIRE(moshi_reset(session) == MOSHI_OK);
  live(session, count);
  puts("");
  moshi_close(session);
  return 0;
}
