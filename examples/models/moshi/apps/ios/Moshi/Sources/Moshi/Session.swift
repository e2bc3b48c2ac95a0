/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi
import Foundation

/// A loaded bundle, and one stream through it. Audio is mono float at `sampleRate`.
///
/// Use it from one thread at a time, and not the main one: opening and `pull` take long.
public final class Session {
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

    public init() {}
  }

  public enum Output {
    case frame(pcm: [Float], text: String)
    case needInput
    case end
  }

  /// "translation", "dialogue", "transcription", "synthesis" or "codec"
  public var task: String { string(info.task) }
  public var sampleRate: Int { Int(info.sample_rate) }
  public var frameSize: Int { Int(info.frame_size) }
  public var needsVoiceFiles: Bool { info.voice == MOSHI_VOICE_FILES.rawValue }
  public var takesPrompt: Bool { info.has_prompt != 0 }

  /// A `Live` has the session to itself.
  var isLent = false
  private var pointer: OpaquePointer?
  private var info = moshi_info()

  public init(bundle: URL, options: Options = Options()) throws {
    var chosen = moshi_default_options()
    chosen.temperature = options.temperature ?? -1
    chosen.text_temperature = chosen.temperature
    chosen.top_k = options.topK ?? -1
    chosen.text_top_k = chosen.top_k
    chosen.seed = options.seed
    chosen.max_tail_seconds = options.maxTailSeconds
    chosen.threads = options.threads
    chosen.cfg_coef = options.cfgCoef ?? -1
    try check(moshi_open(bundle.path, &chosen, &pointer))
    try check(moshi_get_info(pointer, &info))
  }

  deinit {
    moshi_close(pointer)
  }

  public func push(_ pcm: [Float]) throws {
    try check(moshi_push(handle(), pcm, pcm.count))
  }

  /// For synthesis. A word ends at white space.
  public func push(text: String) throws {
    try check(moshi_push_text(handle(), whole(text)))
  }

  /// Gives the text that follows to the other of two speakers.
  public func nextSpeaker() throws {
    try check(moshi_next_speaker(handle()))
  }

  /// Ends the input.
  public func finish() throws {
    try check(moshi_finish(handle()))
  }

  /// Runs at most one frame. The first frames give no audio.
  public func pull() throws -> Output {
    var pcm = [Float](repeating: 0, count: frameSize)
    var output = moshi_output()
    let status = try check(moshi_pull(handle(), &pcm, frameSize, &output))
    if status == MOSHI_OK {
      return .frame(pcm: Array(pcm.prefix(output.samples)), text: string(output.text))
    }
    return status == MOSHI_END ? .end : .needInput
  }

  /// Starts a new stream, with the same seed, voice and prompt.
  public func reset() throws {
    try check(moshi_reset(handle()))
  }

  /// One .safetensors embedding for each speaker. This starts a new stream.
  public func setVoice(files: [URL]) throws {
    let copies: [UnsafeMutablePointer<CChar>?] = files.map { strdup($0.path) }
    defer { copies.forEach { free($0) } }
    let paths: [UnsafePointer<CChar>?] = copies.map { UnsafePointer($0) }
    try check(moshi_set_voice_files(handle(), paths, paths.count))
  }

  /// A recording to imitate, or an empty array for none. This starts a new stream.
  public func setVoice(audio: [Float]) throws {
    try check(moshi_set_voice_audio(handle(), audio, audio.count))
  }

  /// PersonaPlex's role. This starts a new stream.
  public func setPrompt(_ text: String) throws {
    try check(moshi_set_prompt(handle(), whole(text), nil, 0))
  }

  func handle() throws -> OpaquePointer? {
    if isLent {
      throw MoshiError(.argument, "stop the session's Live first")
    }
    return pointer
  }
}
