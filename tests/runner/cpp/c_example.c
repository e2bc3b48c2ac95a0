/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

/* The example in docs/library.md: raw floats on stdin, text on stdout. */

#include <stdio.h>

#include "moshi.h"

int main(int argc, char** argv) {
  moshi_options options = moshi_default_options();
  options.temperature = options.text_temperature = 0;
  moshi_session* session;
  moshi_status status = moshi_open(argc > 1 ? argv[1] : "", &options, &session);

  float pcm[1920];
  moshi_output out;
  while (status >= 0 && status != MOSHI_END) {
    status = moshi_pull(session, pcm, 1920, &out);
    if (status == MOSHI_OK) {
      fputs(out.text, stdout); /* and play out.samples of pcm */
    } else if (status == MOSHI_NEED_INPUT) {
      const size_t count = fread(pcm, sizeof(float), 1920, stdin);
      status = count ? moshi_push(session, pcm, count) : moshi_finish(session);
    }
  }
  if (status < 0) {
    fprintf(stderr, "%s\n", moshi_last_error());
  }
  moshi_close(session);
  return status < 0;
}
