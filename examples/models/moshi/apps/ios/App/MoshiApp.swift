/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import AVFoundation
import Combine
import SwiftUI
import UIKit

@main
struct MoshiApp: App {
  @StateObject private var model = Model()

  var body: some Scene {
    WindowGroup { MainView(model: model) }
  }
}

/// Brings the controller's screens to the main thread, and the system's events to the controller.
final class Model: ObservableObject {
  @Published private(set) var screen = Screen()
  private(set) var controller: Controller!

  init() {
    controller = Controller(platform: Phone()) { [weak self] next in
      guard let self else { return }
      DispatchQueue.main.async {
        self.screen = next
        UIApplication.shared.isIdleTimerDisabled = next.phase != .ready
      }
    }
    pause(on: AVAudioSession.interruptionNotification, "a call or another app took the audio.") {
      ($0.userInfo?[AVAudioSessionInterruptionTypeKey] as? UInt)
        == AVAudioSession.InterruptionType.began.rawValue
    }
    // The audio unit follows any other change of route by itself.
    pause(on: AVAudioSession.routeChangeNotification, "the headset was disconnected.") {
      ($0.userInfo?[AVAudioSessionRouteChangeReasonKey] as? UInt)
        == AVAudioSession.RouteChangeReason.oldDeviceUnavailable.rawValue
    }
    pause(on: AVAudioSession.mediaServicesWereResetNotification, "iOS restarted its audio.")
    pause(on: UIApplication.didEnterBackgroundNotification, "the app left the screen.")
  }

  /// For as long as the app runs.
  private func pause(
    on name: Notification.Name, _ reason: String,
    when applies: @escaping (Notification) -> Bool = { _ in true }
  ) {
    _ = NotificationCenter.default.addObserver(forName: name, object: nil, queue: nil) {
      [weak self] notification in
      if applies(notification) {
        self?.controller.interrupt(reason)
      }
    }
  }
}
