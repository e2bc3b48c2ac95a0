/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

/** Times a session, one frame for each {@link #step}. */
public final class Benchmark implements Session.Borrower {
  private final Session session;
  private long handle;
  private volatile boolean closing;

  Benchmark(Session session, long handle) {
    this.session = session;
    this.handle = handle;
  }

  /** Returns the progress, which is exactly 1 once it is done. */
  public synchronized double step() {
    return Native.benchStep(handle());
  }

  /** A plain-text report of the frames so far. */
  public synchronized String report(String title) {
    return Native.text(Native.benchReport(handle(), Native.utf8(title)));
  }

  /** Waits for the frame in progress, and gives the session back. Reset it before streaming. */
  @Override
  public void close() {
    closing = true;
    synchronized (this) {
      if (handle != 0) {
        Native.benchClose(handle);
        handle = 0;
        session.takeBack();
      }
    }
  }

  private long handle() {
    if (closing || handle == 0) {
      throw new IllegalStateException("the benchmark is closed");
    }
    return handle;
  }
}
