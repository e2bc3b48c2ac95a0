/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Shared models, cancelling, and calls that meet on different threads.

import Foundation

@testable import Moshi

private struct Translation: Equatable {
  var text = ""
  var pcm: [Float] = []

  init(_ session: Session) throws {
    try session.push(clip)
    try session.finish()
    while case .frame(let samples, let piece) = try session.pull() {
      text += piece
      pcm += samples
    }
    text = text.trimmingCharacters(in: .whitespaces)
  }
}

private func options(temperature: Float = 2, seed: Int = 0) -> Session.Options {
  var options = Session.Options()
  options.temperature = temperature
  options.seed = UInt64(seed)
  return options
}

private func frame(_ session: Session) throws {
  try session.push([Float](repeating: 0, count: session.frameSize))
  _ = try session.pull()
}

/// Starts a thread, and returns what waits for it.
private func start(_ body: @escaping () throws -> Void) -> () -> Void {
  let done = Shared(false)
  Thread.detachNewThread {
    do { try body() } catch { expect(false, error) }
    done.value = true
  }
  return { until { done.value } }
}

/// Returns once a thread has made `call`, which it repeats until that throws `words`.
private func keep(
  until kind: MoshiError.Kind = .argument, _ words: String = "closed",
  _ call: @escaping () throws -> Void
) -> () -> Void {
  let running = Shared(false)
  let join = start {
    refuses(kind, words) {
      while true {
        try call()
        running.value = true
        usleep(1)
      }
    }
  }
  until { running.value }
  return join
}

private func isCancelled(_ body: () throws -> Void) -> Bool {
  do {
    try body()
    return false
  } catch {
    return (error as? MoshiError)?.isCancelled == true
  }
}

func checkSharedModel() throws {
  let alone = try (0..<3).map {
    try Translation(Session(bundle: bundle, options: options(seed: $0)))
  }
  expect(alone[0] != alone[1] && alone[0] != alone[2])
  refuses(.argument, "threads") { _ = try Model(bundle: bundle, threads: -1) }
  let model = try Model(bundle: bundle)
  let joins = (0..<3).map { seed in
    start { expect(try Translation(model.session(options: options(seed: seed))) == alone[seed]) }
  }
  joins.forEach { $0() }
  let session = try model.session(options: options())
  try session.reset(seed: 2)
  expect(try Translation(session) == alone[2])
  try session.reset()
  expect(try Translation(session) == alone[2])
}

func checkClosingOrders() throws {
  for order in ["msl", "mls", "sml", "slm", "lms", "lsm"] {
    let model = try Model(bundle: bundle)
    let session = try model.session()
    let other = try model.session(options: options(temperature: 0))
    let live = try Live(session, maxLagMs: 120_000)
    expect(clip.withUnsafeBufferPointer { live.write($0) } == clip.count)
    refuses(.argument, "Live") { _ = try Live(session) }
    refuses(.argument, "Live") { _ = try session.benchmark(frames: 1) { _ in true } }
    for which in order + order {
      which == "m" ? model.close() : which == "s" ? session.close() : live.stop()
    }
    session.cancel()
    refuses(.argument, "model is closed") { _ = try model.session() }
    refuses(.argument, "session is closed") { try session.reset(seed: 1) }
    expect(clip.withUnsafeBufferPointer { live.write($0) } == 0)
    until { (try? live.poll()) == .end }
    expect(session.task == "translation")
    expect(try Translation(other).text == clipText)
  }
}

func checkCancel() throws {
  let session = try Session(bundle: bundle, options: options(temperature: 0))
  // A frame in progress holds this turn.
  session.handle.inTurn { start { session.cancel() }() }
  expect(isCancelled { try session.finish() })
  try session.reset()
  expect(!isCancelled { try session.setPrompt("a role") })

  let join = keep(until: .runtime, "cancelled") { try frame(session) }
  session.cancel()
  join()
  try session.reset()

  let live = try Live(session)
  session.cancel()
  clip.withUnsafeBufferPointer { _ = live.write($0) }
  until { isCancelled { _ = try live.poll() } }
  live.stop()
  try session.reset()
  expect(try Translation(session).text == clipText)

  // A switch over the kinds needs no default.
  switch MoshiError(.bundle, "").kind {
  case .bundle: break
  case .argument, .memory, .runtime, .unsupported: expect(false)
  }
}

func checkClosingUnderThreads() throws {
  let model = try Model(bundle: bundle)
  for _ in 0..<5 {
    let session = try model.session()
    var joins = [
      keep { try frame(session) }, keep { try frame(session) }, keep { try session.reset() },
      keep { _ = try session.benchmark(frames: 1) { $0 < 0.1 } },
    ]
    joins.append(start { session.close() })
    session.close()
    joins.forEach { $0() }
  }
  let join = keep { _ = try model.session() }
  model.close()
  join()
}

func checkOneLiveOnManyThreads() throws {
  let session = try Session(bundle: bundle)
  let live = try Live(session)
  var block = [Float](repeating: 1, count: 480)
  var reservation: Reservation? = try Reservation(live)
  refuses(.argument, "audio device") { _ = try Reservation(live) }
  expect(block.withUnsafeBufferPointer { live.write($0) } == 0)
  expect(block.withUnsafeMutableBufferPointer { live.read(into: $0) } == 0 && !block.contains(1))
  expect(reservation?.live === live)
  reservation = nil
  expect(block.withUnsafeBufferPointer { live.write($0) } == block.count)
  expect(live.write(.init(start: nil, count: 0)) == 0)
  expect(live.read(into: .init(start: nil, count: 0)) == 0)

  let ended = Shared(false)
  let joins = (0..<3).map { _ in
    start {
      var block = [Float](repeating: 0, count: 480)
      while !ended.value {
        clip.prefix(480).withUnsafeBufferPointer { _ = live.write($0) }
        block.withUnsafeMutableBufferPointer { _ = live.read(into: $0) }
        if try live.poll() == .end {
          ended.value = true
        }
      }
    }
  }
  until { (try? live.stats().frames) ?? 0 > 20 }
  session.close()
  joins.forEach { $0() }
  refuses(.argument, "closed") { _ = try Live(session) }
}

/// A crash or a hang on the way out fails the check.
func exit(during work: String) throws -> Never {
  // With one thread, nothing would use the pool.
  let session = try Model(bundle: bundle, threads: 2).session()
  var live: Live?
  if work == "frame" {
    _ = keep { try frame(session) }
  } else if work == "load" {
    _ = keep { _ = try Model(bundle: bundle) }
  } else {
    live = try Live(session, maxLagMs: 120_000)
    [Float](repeating: 0, count: 100 * 24000).withUnsafeBufferPointer { _ = live?.write($0) }
    until { (try? live?.stats().frames) ?? 0 > 0 }
  }
  withExtendedLifetime(live) { () -> Never in exit(0) }
}
