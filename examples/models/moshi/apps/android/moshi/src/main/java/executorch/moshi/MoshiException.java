/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

/** A failure of the runner. The message names the cause and the cure. */
public final class MoshiException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** In the order of the errors in moshi_status. */
  public enum Kind {
    ARGUMENT,
    BUNDLE,
    MEMORY,
    RUNTIME,
    UNSUPPORTED,
    /** By {@link Session#cancel}. */
    CANCELLED
  }

  public final Kind kind;

  MoshiException(Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  /** Called from JNI. */
  MoshiException(int status, byte[] message) {
    this(Kind.values()[-status - 1], Native.text(message));
  }
}
