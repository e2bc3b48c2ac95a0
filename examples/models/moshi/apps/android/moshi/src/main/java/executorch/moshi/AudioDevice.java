/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

import java.io.IOException;

/** A started microphone and loudspeaker, mono at the session's rate. They set the pace. */
public interface AudioDevice {
  /** Waits for samples, and returns how many it put at the start of {@code pcm}. */
  int record(float[] pcm) throws IOException;

  /** Waits until all of {@code pcm} is queued. */
  void play(float[] pcm) throws IOException;

  /** Called first on each thread that records or plays. */
  default void prepareThread() {}

  /** Makes the two calls above return, now and from now on. */
  void stop();

  /** Called once, after {@link #stop}, when no call is running. */
  void release();
}
