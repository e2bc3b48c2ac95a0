/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi

/// Times a session, one frame for each `step`. Reset the session before streaming again.
public final class Benchmark {
  private let session: Session
  private let pointer: OpaquePointer?

  /// It times `frames` frames, after those that fill the window.
  public init(_ session: Session, frames: Int32) throws {
    var opened: OpaquePointer?
    try session.call { moshi_app_bench_open($0, frames, &opened) }
    self.session = session
    pointer = opened
  }

  deinit {
    moshi_app_bench_close(pointer)
  }

  /// Returns the progress, which is exactly 1 once it is done.
  public func step() throws -> Double {
    var progress = 0.0
    try session.call { _ in moshi_app_bench_step(pointer, &progress) }
    return progress
  }

  /// A plain-text report of the frames so far.
  public func report(title: String) -> String {
    session.handle.inTurn { string(moshi_app_bench_report(pointer, title)) }
  }
}

extension Benchmark: @unchecked Sendable {}
