/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

/*
 * Stands for a library that is slow to unload. A process then outlives its
 * static destructors, so that a thread which still needs them shows.
 */

#include <unistd.h>

__attribute__((destructor)) static void linger(void) {
  usleep(200000);
}
