/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

/** All that the app shows. The activity gets copies, and only draws them. */
final class Screen implements Cloneable {
  enum Phase {
    /** Testing, importing or loading. */
    BUSY,
    DOWNLOADING,
    READY,
    RUNNING,
    /** The stream is open, and the audio device is not. */
    PAUSED,
    BENCHMARK
  }

  Phase phase = Phase.BUSY;

  /** Empty while there is no bundle. */
  String model = "";

  String attribution = "";
  String warning = "";
  String message = "";
  String timing = "";
  String transcript = "";
  String report = "";

  /** The bundle takes text in place of the microphone. */
  boolean speaksText;

  /** The text box is of use, for speech or for a role. */
  boolean takesText;

  boolean canLoad() {
    return phase == Phase.READY && !model.isEmpty();
  }

  boolean canStart() {
    return canLoad() || phase == Phase.PAUSED;
  }

  boolean canStop() {
    return phase != Phase.READY && phase != Phase.BUSY;
  }

  Screen copy() {
    try {
      return (Screen) clone();
    } catch (CloneNotSupportedException e) {
      throw new AssertionError(e);
    }
  }
}
