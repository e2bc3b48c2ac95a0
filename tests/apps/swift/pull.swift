/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// The clients for check_delivery.py, as in java/Pull.java.

import Foundation
import Moshi

func pull(_ words: [String]) throws {
  if words.count == 3 {
    let url = URL(string: words[0].trimmingCharacters(in: .whitespacesAndNewlines))!
    return download(url, URL(fileURLWithPath: words[1]), Double(words[2])!)
  }
  switch words[0] {
  case "app": stopInTheAppAndGoOn(words[1])
  case "interrupt": try interrupt(URL(string: words[1])!)
  case "impatient": try stopAtTheTwentiethReport(URL(string: words[1])!)
  case "voice": speakAfterAnUpdate(URL(fileURLWithPath: words[1]))
  case "guide":
    let guide = Guide(url: URL(string: words[1])!, folder: scratch)
    try guide.example0()
    expect(guide.shown.trimmingCharacters(in: .whitespaces) == clipText, guide.shown)
    try guide.example1()
    expect(guide.played == 1920)
  default: expect(try translate(scratch).text == clipText)
  }
}

private func download(_ url: URL, _ folder: URL, _ stallSeconds: Double) {
  var last: (done: Int64, total: Int64) = (0, 0)
  do {
    try ModelBundle.download(from: url, to: folder, stallSeconds: stallSeconds) { done, total in
      expect(0 <= done && done <= total, done)
      last = (done, total)
    }.check()
    expect(last.done == last.total && last.done > 0, last)
  } catch {
    let message = error.localizedDescription
    expect(message.contains("try again") == ((error as? MoshiError)?.kind == .runtime), error)
    print(message, terminator: "")
  }
}

private func interrupt(_ url: URL) throws {
  do {
    try ModelBundle.download(from: url, to: scratch) { done, total in
      if done > total / 2 {
        throw CancellationError()
      }
    }
  } catch is CancellationError {}
  expect(!FileManager.default.fileExists(atPath: scratch.path), "it went on")
}

private func stopAtTheTwentiethReport(_ url: URL) throws {
  var reports = 0
  do {
    try ModelBundle.download(from: url, to: scratch) { _, _ in
      reports += 1
      if reports == 20 {
        throw CancellationError()
      }
    }
  } catch is CancellationError {}
  expect(reports == 20, reports)
}

private func speakAfterAnUpdate(_ tts: URL) {
  let screen = Shared(Screen())
  let controller = Controller(platform: Simulated()) { screen.value = $0 }
  func wait(_ message: String, line: Int = #line) {
    until(line: line) { screen.value.phase == .ready && screen.value.message.contains(message) }
  }
  controller.importBundle(tts)
  controller.importVoice(tts.deletingLastPathComponent().appendingPathComponent("voice.safetensors"))
  wait("The voice is set")
  controller.importBundle(tts)
  wait("Imported")
  controller.start(text: "one")
  wait("Done")
}

private func stopInTheAppAndGoOn(_ address: String) {
  let phone = Simulated()
  let screen = Shared(Screen())
  let stopper = Shared<Controller?>(nil)
  let controller = Controller(platform: phone) {
    screen.value = $0
    if $0.canStop && $0.message.range(of: "[5-9].% of . MB", options: .regularExpression) != nil {
      stopper.value?.stop()
    }
  }
  func wait(_ message: String, line: Int = #line) {
    until(line: line) { screen.value.phase == .ready && screen.value.message.contains(message) }
  }
  controller.download("")
  wait("is not an https:// address")
  stopper.value = controller
  controller.download(address)
  wait("Stopped")
  expect(screen.value.model.contains("demo"))
  stopper.value = nil
  phone.memory.value = 1_000_000
  controller.download(address)
  wait("Downloaded")
  expect(screen.value.model.contains("served") && screen.value.warning.contains("will not fit"))
}
