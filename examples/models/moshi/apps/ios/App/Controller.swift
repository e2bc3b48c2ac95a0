/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import Foundation
import Moshi

/// What the controller needs from iOS.
protocol Platform {
  var deviceName: String { get }
  /// 0 if it is not known.
  var availableMemory: Int64 { get }
  func storage() throws -> URL
  /// What apps/prepare.py wrote.
  func selfTest() throws -> URL
  /// Audio flows for as long as the result lives.
  func openAudio(_ live: Live) throws -> AnyObject
  /// Runs `body` while what the user picked can be read.
  func reading(_ picked: URL, _ body: (URL) throws -> Void) throws
}

/// All that the app does, with nothing of iOS in it. Commands return at once and run in order on
/// one queue, which owns every field. A command that does not suit the phase is ignored.
final class Controller {
  private let queue = DispatchQueue(label: "moshi.controller", qos: .userInitiated)
  private let platform: Platform
  private let listener: (Screen) -> Void
  private var screen = Screen()
  private var bundle: ModelBundle?
  private var session: Session?
  private var live: Live?
  private var audio: AnyObject?
  private var finished = false
  /// A download or a benchmark holds the queue, so it is not stopped by a command.
  private let stopping = NSLock()
  private var stopsDownload = false
  private var stopsBenchmark = false

  /// Runs the self-test, and then takes the imported bundle if there is one. `listener` is called
  /// on the controller's queue, after each change.
  init(platform: Platform, listener: @escaping (Screen) -> Void) {
    self.platform = platform
    self.listener = listener
    post { [self] in
      busy("Running the self-test…")
      let result = try ModelBundle.selfTest(folder: platform.selfTest())
      try select(platform.selfTest())
      ready(result)
    }
    post { [self] in
      if FileManager.default.fileExists(atPath: try imported().path) {
        try select(imported())
      }
    }
  }

  func importBundle(_ picked: URL) {
    post { [self] in
      guard screen.phase == .ready else { return }
      busy("Copying the bundle…")
      try platform.reading(picked) { try ModelBundle.install(from: $0, to: imported()) }
      try select(imported())
      ready("Imported.")
    }
  }

  /// The app's only use of the network.
  func download(_ address: String) {
    stopping.withLock { stopsDownload = false }
    post { [self] in
      guard screen.phase == .ready else { return }
      guard let url = URL(string: address.trimmingCharacters(in: .whitespacesAndNewlines)) else {
        throw MoshiError(.argument, "that is not an https:// address")
      }
      screen.phase = .downloading
      screen.message = ""
      do {
        try select(ModelBundle.download(from: url, to: imported(), progress: showDownload).folder)
        ready("Downloaded.")
      } catch is CancellationError {
        ready("Stopped. Download it again to go on from here.")
      }
    }
  }

  /// Keeps the voice with the bundle, if the model accepts it.
  func importVoice(_ picked: URL) {
    post { [self] in
      guard screen.canLoad, let bundle else { return }
      let session = try load(bundle)
      try platform.reading(picked) {
        try session.setVoice(files: [$0])
        try Data(contentsOf: $0).write(to: voice(of: bundle), options: .atomic)
      }
      ready("The voice is set.")
    }
  }

  /// Starts or resumes. `text` is what to speak, or a dialogue's role.
  func start(text: String) {
    post { [self] in
      if screen.canLoad, let bundle {
        if screen.speaksText && text.allSatisfy(\.isWhitespace) {
          return ready("Type something to speak.")
        }
        try openStream(loadWithVoice(bundle), text: text)
      }
      guard screen.phase == .paused, let live else { return }
      do {
        audio = try platform.openAudio(live)
        screen.phase = .running
        screen.message = screen.speaksText ? "Speaking…" : finished ? "Finishing…" : "Listening…"
      } catch {
        pause(error.localizedDescription)
      }
    }
  }

  /// Ends the input, so that a translation can finish its sentence. A second call cuts it off.
  func stop() {
    stopping.withLock { (stopsDownload, stopsBenchmark) = (true, true) }
    post { [self] in
      if screen.phase == .running && !finished {
        try finishInput()
        screen.message = "Finishing…"
      } else if screen.canStop {
        ready("Stopped.")
      }
    }
  }

  /// Lets go of the microphone until the next `start`. It ends a benchmark.
  func interrupt(_ reason: String) {
    stopping.withLock { stopsBenchmark = true }
    post { [self] in
      if screen.phase == .running {
        pause(reason)
      }
    }
  }

  func benchmark() {
    stopping.withLock { stopsBenchmark = false }
    post { [self] in
      guard screen.canLoad, let bundle else { return }
      let session = try loadWithVoice(bundle)
      screen.phase = .benchmark
      var isStopped = false
      let report = try session.benchmark(frames: 250) { progress in
        screen.message = "Benchmark: \(Int(100 * progress))%"
        listener(screen)
        isStopped = stopping.withLock { stopsBenchmark }
        return !isStopped
      }
      screen.report = "\(screen.model)\n\(platform.deviceName)\n\(report)"
      ready(isStopped ? "The benchmark was stopped." : "The benchmark is done.")
    }
  }

  private func showDownload(done: Int64, total: Int64) throws {
    // At the end the new bundle is in place, and it is too late.
    if stopping.withLock({ stopsDownload }) && (done < total || total == 0) {
      throw CancellationError()
    }
    let megabytes = (total + 999_999) / 1_000_000
    screen.message =
      total == 0 ? "Connecting…" : "Downloading: \(100 * done / total)% of \(megabytes) MB"
    listener(screen)
  }

  private func imported() throws -> URL {
    try platform.storage().appendingPathComponent("model")
  }

  private func voice(of bundle: ModelBundle) -> URL {
    bundle.folder.appendingPathComponent("voice.safetensors")
  }

  /// Does not load it, so that the warning comes before the system can end the app.
  private func select(_ folder: URL) throws {
    let next = try ModelBundle(folder: folder)
    session = nil
    bundle = next
    screen.model = "\(next.model) (\(next.task), \(next.backend))"
    screen.attribution = next.attribution
    screen.warning = next.memoryWarning(available: platform.availableMemory)
    screen.speaksText = next.task == "synthesis"
    screen.takesText = screen.speaksText || next.task == "dialogue"
    screen.timing = ""
  }

  private func load(_ bundle: ModelBundle) throws -> Session {
    if let session {
      return session
    }
    screen.warning = bundle.memoryWarning(available: platform.availableMemory)
    busy("Loading the model…")
    let loaded = try Session(bundle: bundle.folder)
    session = loaded
    screen.warning = [screen.warning, loaded.warning].filter { !$0.isEmpty }.joined(separator: "\n")
    screen.takesText = screen.speaksText || loaded.takesPrompt
    return loaded
  }

  private func loadWithVoice(_ bundle: ModelBundle) throws -> Session {
    let session = try load(bundle)
    if session.needsVoiceFiles {
      guard FileManager.default.fileExists(atPath: voice(of: bundle).path) else {
        throw MoshiError(
          .argument, "this model needs a voice; choose a .safetensors file with Voice")
      }
      try session.setVoice(files: [voice(of: bundle)])
    }
    return session
  }

  private func openStream(_ session: Session, text: String) throws {
    busy("Starting…")
    if session.takesPrompt {
      try session.setPrompt(text)
    } else {
      try session.reset()
    }
    let stream = try Live(session)
    live = stream
    finished = false
    if screen.speaksText {
      try stream.push(text: text)
      try finishInput()
    }
    screen.endLine()
    screen.phase = .paused
    tickLater(stream)
  }

  private func finishInput() throws {
    try live?.finish()
    finished = true
  }

  private func pause(_ reason: String) {
    audio = nil
    screen.phase = .paused
    screen.message = "Paused: " + reason
  }

  private func tickLater(_ stream: Live) {
    // Weak, so that a stream that has ended does not keep its model in memory.
    queue.asyncAfter(deadline: .now() + .milliseconds(50)) { [self, weak stream] in
      if let stream, stream === live {
        perform { try tick(stream) }
      }
    }
  }

  private func tick(_ stream: Live) throws {
    screen.timing = try stream.summary()
    while let event = try stream.poll() {
      switch event {
      case .text(let piece): screen.append(piece)
      case .endOfTurn: screen.endLine()
      case .word: break
      case .end: return ready("Done.")
      }
    }
    tickLater(stream)
  }

  private func busy(_ message: String) {
    screen.phase = .busy
    screen.message = message
    listener(screen)
  }

  /// Ends whatever is running.
  private func ready(_ message: String) {
    audio = nil
    live?.stop()
    live = nil
    screen.phase = .ready
    screen.message = message
  }

  private func post(_ action: @escaping () throws -> Void) {
    queue.async { [self] in perform(action) }
  }

  private func perform(_ action: () throws -> Void) {
    do {
      try action()
    } catch {
      ready("Error: " + error.localizedDescription)
    }
    listener(screen)
  }
}
