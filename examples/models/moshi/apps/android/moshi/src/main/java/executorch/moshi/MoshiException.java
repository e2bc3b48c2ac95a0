/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

/** A failure of the runner. The message names the cause and the fix. */
public final class MoshiException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** In the order of the errors in moshi_status. */
  public enum Kind {
    ARGUMENT,
    BUNDLE,
    MEMORY,
    RUNTIME,
    UNSUPPORTED
  }

  private static final int CANCELLED = -6;

  public final Kind kind;
  private final boolean cancelled;

  MoshiException(Kind kind, String message) {
    super(message);
    this.kind = kind;
    cancelled = false;
  }

  /** Called from JNI. */
  MoshiException(int status, byte[] message) {
    super(Native.text(message));
    // Not a Kind of its own, which would break a switch that lists them all.
    cancelled = status == CANCELLED;
    kind = cancelled ? Kind.RUNTIME : Kind.values()[-status - 1];
  }

  /** Whether {@link Session#cancel} ended the stream. */
  public boolean isCancelled() {
    return cancelled;
  }
}
