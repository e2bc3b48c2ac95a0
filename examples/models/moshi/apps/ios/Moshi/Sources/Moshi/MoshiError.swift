/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi
import Foundation

/// The message names the cause and the fix.
public struct MoshiError: LocalizedError {
  /// The errors in moshi_status. It gains no case, which would break an exhaustive switch.
  public enum Kind: Int32, Sendable {
    case argument = -1
    case bundle = -2
    case memory = -3
    case runtime = -4
    case unsupported = -5
  }

  public let kind: Kind
  public let message: String
  public var errorDescription: String? { message }
  /// It comes of `Session.cancel`. The kind is then `.runtime`, which has the same fix.
  public private(set) var isCancelled = false

  public init(_ kind: Kind, _ message: String) {
    self.kind = kind
    self.message = message
  }

  init(status: Int32, _ message: String) {
    self.init(Kind(rawValue: status) ?? .runtime, message)
    isCancelled = status == MOSHI_ERROR_CANCELLED.rawValue
  }
}

@discardableResult
func check(_ status: moshi_status) throws -> moshi_status {
  if status.rawValue < 0 {
    throw MoshiError(status: status.rawValue, string(moshi_last_error()))
  }
  return status
}

func string(_ text: UnsafePointer<CChar>?) -> String {
  text.map { String(cString: $0) } ?? ""
}

/// C would take U+0000 for the end, and drop the rest.
func whole(_ text: String) throws -> String {
  if text.utf8.contains(0) {
    throw MoshiError(.argument, "text cannot hold U+0000")
  }
  return text
}
