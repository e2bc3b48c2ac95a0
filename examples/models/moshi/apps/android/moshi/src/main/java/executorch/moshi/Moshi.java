/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

/** The library as a whole. */
public final class Moshi {
  private Moshi() {}

  /** The release of executorch-moshi that it was built from. */
  public static String version() {
    return Native.text(Native.version());
  }
}
