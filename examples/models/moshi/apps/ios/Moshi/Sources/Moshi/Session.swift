/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi
import Foundation

/// One stream through a model. Audio is mono float at `sampleRate`.
///
/// Any thread may call it, and all calls but `cancel` wait for each other. Opening and `pull` take
/// long, so keep them off the main thread.
public final class Session: @unchecked Sendable {
  /// A nil takes the bundle's own.
  public struct Options {
    /// For text and audio; 0 is greedy.
    public var temperature: Float?
    /// For text and audio; 0 keeps every token.
    public var topK: Int32?
    public var seed: UInt64 = 0
    /// The most that a translation may go on after its input ends.
    public var maxTailSeconds: Float = 20
    /// 0 takes the fast cores.
    public var threads: Int32 = 0
    /// The strength of guidance; 1 is none.
    public var cfgCoef: Float?
    /// For synthesis and the codec: fewer codebooks. 0 takes all.
    public var codebooks: Int32 = 0

    public init() {}

    var native: moshi_options {
      var chosen = moshi_default_options()
      chosen.temperature = temperature ?? -1
      chosen.text_temperature = chosen.temperature
      chosen.top_k = topK ?? -1
      chosen.text_top_k = chosen.top_k
      chosen.seed = seed
      chosen.max_tail_seconds = maxTailSeconds
      chosen.threads = threads
      chosen.cfg_coef = cfgCoef ?? -1
      chosen.codebooks = codebooks
      return chosen
    }
  }

  public enum Output {
    case frame(pcm: [Float], text: String)
    case needInput
    case end
  }

  /// "translation", "dialogue", "transcription", "synthesis" or "codec"
  public let task: String
  public var sampleRate: Int { Int(info.sample_rate) }
  public var frameSize: Int { Int(info.frame_size) }
  public var needsVoiceFiles: Bool { info.voice == MOSHI_VOICE_FILES.rawValue }
  public var takesPrompt: Bool { info.has_prompt != 0 }
  /// What the user should be told, such as that the bundle is newer than the runner. Often "".
  public let warning: String
  /// The codes that `encode` gives for a frame.
  public var inputCodebooks: Int { Int(info.input_codebooks) }
  /// The codes that `decode` takes for a frame.
  public var outputCodebooks: Int { Int(info.output_codebooks) }

  let handle: Handle
  private let info: moshi_info
  /// The `Live` that has the session to itself. The handle's turn guards it.
  private var borrower: OpaquePointer?

  /// Loads the bundle for this session alone. A `Model` loads it once for many.
  public convenience init(bundle: URL, options: Options = Options()) throws {
    var chosen = options.native
    try self.init(Handle("session") { moshi_open(bundle.path, &chosen, &$0) })
  }

  init(_ handle: Handle) throws {
    var info = moshi_info()
    try check(handle.use { moshi_get_info($0, &info) })
    warning = try handle.use { string(moshi_get_warning($0)) }
    self.handle = handle
    self.info = info
    task = string(info.task)
  }

  deinit {
    close()
  }

  public func push(_ pcm: [Float]) throws {
    try call { moshi_push($0, pcm, pcm.count) }
  }

  /// For synthesis. A word ends at white space.
  public func push(text: String) throws {
    try call { try moshi_push_text($0, whole(text)) }
  }

  /// Gives the text that follows to the other of two speakers.
  public func nextSpeaker() throws {
    try call { moshi_next_speaker($0) }
  }

  /// Ends the input.
  public func finish() throws {
    try call { moshi_finish($0) }
  }

  /// Runs at most one frame. The first frames give no audio.
  public func pull() throws -> Output {
    try use {
      var pcm = [Float](repeating: 0, count: frameSize)
      var output = moshi_output()
      let status = try check(moshi_pull($0, &pcm, frameSize, &output))
      if status == MOSHI_OK {
        return .frame(pcm: Array(pcm.prefix(output.samples)), text: string(output.text))
      }
      return status == MOSHI_END ? .end : .needInput
    }
  }

  /// The encoder alone, on `frameSize` samples. Like `decode`, it advances the stream's state, so
  /// give it the frames in order, and reset between recordings.
  public func encode(_ frame: [Float]) throws -> [Int32] {
    try require(frame.count, is: frameSize, "samples")
    var codes = [Int32](repeating: 0, count: inputCodebooks)
    try call { moshi_encode($0, frame, &codes) }
    return codes
  }

  /// The decoder alone, on one frame's `outputCodebooks` codes.
  public func decode(_ codes: [Int32]) throws -> [Float] {
    if outputCodebooks > 0 {  // Otherwise the runner says that there is no decoder.
      try require(codes.count, is: outputCodebooks, "codes")
    }
    var frame = [Float](repeating: 0, count: frameSize)
    try call { moshi_decode($0, codes, &frame) }
    return frame
  }

  /// For synthesis: from -4 to 4. 0 is the model's own pace, and more is faster.
  public func setPace(_ pace: Float) throws {
    try call { moshi_set_pace($0, pace) }
  }

  /// Starts a new stream, with the same seed, voice and prompt.
  public func reset() throws {
    try call { moshi_reset($0) }
  }

  /// The same with another seed, which later resets keep.
  public func reset(seed: UInt64) throws {
    try call { moshi_reset_seed($0, seed) }
  }

  /// Ends the stream, without waiting for the frame in progress. Until a new stream starts, what
  /// feeds or runs it throws an error that `isCancelled`; a `Live` throws that from `poll` once it
  /// next does either. On a closed session this does nothing.
  public func cancel() {
    handle.interrupt { moshi_cancel($0) }
  }

  /// One .safetensors embedding for each speaker. This starts a new stream.
  public func setVoice(files: [URL]) throws {
    let copies: [UnsafeMutablePointer<CChar>?] = files.map { strdup($0.path) }
    defer { copies.forEach { free($0) } }
    let paths: [UnsafePointer<CChar>?] = copies.map { UnsafePointer($0) }
    try call { moshi_set_voice_files($0, paths, paths.count) }
  }

  /// A recording to imitate, or an empty array for none. This starts a new stream.
  public func setVoice(audio: [Float]) throws {
    try call { moshi_set_voice_audio($0, audio, audio.count) }
  }

  /// PersonaPlex's role. This starts a new stream.
  public func setPrompt(_ text: String) throws {
    try call { try moshi_set_prompt($0, whole(text), nil, 0) }
  }

  /// Fills the attention window, times `frames` more, and returns a plain-text report. After each
  /// frame `goesOn` gets the progress, from 0 to 1, and may end it early. Reset the session before
  /// streaming again.
  public func benchmark(frames: Int32, goesOn: (Double) -> Bool) throws -> String {
    var bench: OpaquePointer?
    try call { moshi_app_bench_open($0, frames, &bench) }
    var progress = 0.0
    do {
      repeat {
        try call { _ in moshi_app_bench_step(bench, &progress) }
      } while goesOn(progress) && progress < 1
    } catch {
      moshi_app_bench_close(bench)
      throw error
    }
    return string(moshi_app_bench_close(bench))
  }

  /// Waits for the frame in progress, stops its `Live`, and frees it now, not with its last owner.
  public func close() {
    handle.close {
      moshi_live_stop(borrower)
      moshi_close($0)
    }
  }

  private func call(_ body: (OpaquePointer?) throws -> moshi_status) throws {
    try check(use(body))
  }

  func lend(_ options: moshi_live_options) throws -> OpaquePointer? {
    var options = options
    return try use {
      try check(moshi_app_live_start($0, &options, &borrower))
      return borrower
    }
  }

  /// `live` has stopped. By now, another may have the session.
  func takeBack(from live: OpaquePointer?) {
    handle.inTurn {
      if borrower == live {
        borrower = nil
      }
    }
  }

  private func require(_ count: Int, is expected: Int, _ unit: String) throws {
    if count != expected {
      throw MoshiError(.argument, "a frame is \(expected) \(unit), not \(count)")
    }
  }

  private func use<Value>(_ body: (OpaquePointer?) throws -> Value) throws -> Value {
    try handle.use {
      if borrower != nil {
        throw MoshiError(.argument, "stop the session's Live first")
      }
      return try body($0)
    }
  }
}
