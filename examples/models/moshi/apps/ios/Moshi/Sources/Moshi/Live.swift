/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi
import Foundation

/// Runs a session in real time, on a thread of its own. moshi_live.h has the policy for a slow
/// device.
///
/// Any thread may call it. `write` and `read` are safe in an audio callback, so they never wait: one
/// that meets another of its kind, or a `PhoneAudio`, moves no samples.
public final class Live: @unchecked Sendable {
  public enum Event: Equatable {
    /// To be appended to the transcript.
    case text(String)
    /// A whole word, with its times in seconds.
    case word(String, start: Double, end: Double)
    case endOfTurn
    /// It was stopped, or it finished and all audio has been read.
    case end
  }

  public let session: Session
  /// Freed only with this object, so that no callback can outlive it.
  let pointer: OpaquePointer?
  /// Each audio queue takes one thread at a time.
  let writer = Claim()
  let reader = Claim()
  /// An event's text lasts until the next poll.
  private let polling = NSLock()

  /// The stream goes on from where it is. The session is lent until `stop`.
  public init(_ session: Session, jitterMs: Int32 = 60, maxLagMs: Int32 = 1000) throws {
    self.session = session
    var options = moshi_live_default_options()
    options.jitter_ms = jitterMs
    options.max_lag_ms = maxLagMs
    pointer = try session.lend(options)
  }

  deinit {
    stop()
    moshi_app_live_close(pointer)
  }

  /// Queues input, and returns how many samples it took.
  @discardableResult
  public func write(_ pcm: UnsafeBufferPointer<Float>) -> Int {
    guard writer.take() else { return 0 }
    defer { writer.release() }
    return moshi_live_write(pointer, pcm.baseAddress, pcm.count)
  }

  /// Fills `pcm`, and returns how many samples are the model's. The rest are silence.
  @discardableResult
  public func read(into pcm: UnsafeMutableBufferPointer<Float>) -> Int {
    guard reader.take() else {
      return moshi_live_read(nil, pcm.baseAddress, pcm.count)  // silence
    }
    defer { reader.release() }
    return moshi_live_read(pointer, pcm.baseAddress, pcm.count)
  }

  /// For synthesis. The last few words are spoken only after `finish`.
  public func push(text: String) throws {
    try check(moshi_live_push_text(pointer, whole(text)))
  }

  public func nextSpeaker() throws {
    try check(moshi_live_next_speaker(pointer))
  }

  /// Ends the input. Keep reading and polling until `.end`.
  public func finish() throws {
    try check(moshi_live_finish(pointer))
  }

  /// The next event, or nil if none is waiting. If the model has failed, this throws why, once.
  public func poll() throws -> Event? {
    polling.lock()
    defer { polling.unlock() }
    var event = moshi_live_event()
    if moshi_live_poll(pointer, &event) == 0 {
      return nil
    }
    let text = string(event.text)
    switch moshi_live_event_type(rawValue: UInt32(event.type)) {
    case MOSHI_LIVE_TEXT: return .text(text)
    case MOSHI_LIVE_WORD: return .word(text, start: event.start, end: event.end)
    case MOSHI_LIVE_END_OF_TURN: return .endOfTurn
    case MOSHI_LIVE_END: return .end
    default: throw MoshiError(status: event.status, text)
    }
  }

  /// As `poll`, but it waits for an event. None comes after `.end`.
  public func take() throws -> Event {
    while true {
      if let event = try poll() {
        return event
      }
      Thread.sleep(forTimeInterval: 0.01)
    }
  }

  public func stats() throws -> moshi_live_stats {
    var stats = moshi_live_stats()
    try check(moshi_live_get_stats(pointer, &stats))
    return stats
  }

  /// Frame time against real time, lag and losses, for a label.
  public func summary() throws -> String {
    var current = try stats()
    let budgetMs = 1000 * Double(session.frameSize) / Double(session.sampleRate)
    return string(moshi_app_status(&current, budgetMs))
  }

  /// Waits for the frame in progress, and gives the session back.
  public func stop() {
    moshi_live_stop(pointer)
    session.takeBack(from: pointer)
  }
}

/// A lock that never waits.
final class Claim {
  private let flag = UnsafeMutablePointer<Int32>.allocate(capacity: 1)

  init() { flag.initialize(to: 0) }
  deinit { flag.deallocate() }

  func take() -> Bool { moshi_app_claim(flag) != 0 }
  func release() { moshi_app_release(flag) }
}

/// Keeps both audio queues of a `Live` for callbacks in C, for as long as it lives.
final class Reservation {
  let live: Live

  init(_ live: Live) throws {
    let writes = live.writer.take()
    guard writes && live.reader.take() else {
      if writes {
        live.writer.release()
      }
      throw MoshiError(.argument, "this Live already has an audio device; let go of that first")
    }
    self.live = live
  }

  deinit {
    live.writer.release()
    live.reader.release()
  }
}
