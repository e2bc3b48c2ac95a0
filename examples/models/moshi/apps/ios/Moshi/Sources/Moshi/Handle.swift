/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi
import Foundation

/// A C object that any thread may use or close.
final class Handle {
  private let name: String
  private let pointer: OpaquePointer?
  /// Held through a whole call.
  private let turn = NSLock()
  private var isFreed = false
  /// Never held for long.
  private let state = NSLock()
  private var isClosing = false

  init(_ name: String, open: (inout OpaquePointer?) -> moshi_status) throws {
    var opened: OpaquePointer?
    try check(entered { open(&opened) })
    self.name = name
    pointer = opened
  }

  /// Runs `body` between calls, even once it is closed.
  func inTurn<Value>(_ body: () throws -> Value) rethrows -> Value {
    try turn.withLock { try entered(body) }
  }

  func use<Value>(_ body: (OpaquePointer?) throws -> Value) throws -> Value {
    try inTurn {
      if state.withLock({ isClosing }) {
        throw MoshiError(.argument, "the \(name) is closed")
      }
      return try body(pointer)
    }
  }

  /// Runs `body` without waiting for the call in progress, unless it is closed.
  func interrupt(_ body: (OpaquePointer?) -> Void) {
    state.withLock {
      if !isClosing {
        body(pointer)
      }
    }
  }

  /// Waits for the call in progress, and calls `free` once.
  func close(_ free: (OpaquePointer?) -> Void) {
    // First, because locks are not fair: a thread that pulls in a loop could keep its turn.
    state.withLock { isClosing = true }
    inTurn {
      if !isFreed {
        free(pointer)
        isFreed = true
      }
    }
  }
}

/// exit() waits for `body`.
private func entered<Value>(_ body: () throws -> Value) rethrows -> Value {
  moshi_app_enter()
  defer { moshi_app_leave() }
  return try body()
}
