/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

/* Preloaded, it kills the process at its rename number $DIE_AT_RENAME. */

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int rename(const char* from, const char* to) {
  static int count;
  if (++count == atoi(getenv("DIE_AT_RENAME"))) {
    raise(SIGKILL);
  }
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
