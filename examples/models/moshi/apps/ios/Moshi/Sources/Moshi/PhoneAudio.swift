/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import AVFoundation
import CMoshi

/// Connects a `Live` to the microphone and the loudspeaker, with echo cancellation, for as long as
/// this object lives. Ask for the microphone first. A `Live` takes one at a time.
public final class PhoneAudio {
  private let reservation: Reservation
  private var pointer: OpaquePointer?

  public init(_ live: Live) throws {
    reservation = try Reservation(live)
    let microphone = live.session.task != "synthesis"
    let system = AVAudioSession.sharedInstance()
    if microphone {
      // This mode also lets Bluetooth headsets in.
      try system.setCategory(.playAndRecord, mode: .voiceChat, options: [.defaultToSpeaker])
    } else {
      try system.setCategory(.playback, mode: .spokenAudio, options: [])
    }
    try system.setActive(true)
    let rate = Int32(live.session.sampleRate)
    let status = moshi_audio_open(live.pointer, rate, microphone ? 1 : 0, &pointer)
    if status != 0 {
      throw MoshiError(.runtime, "the audio device failed with error \(status).")
    }
  }

  deinit {
    moshi_audio_close(pointer)
    try? AVAudioSession.sharedInstance().setActive(false, options: .notifyOthersOnDeactivation)
  }
}
