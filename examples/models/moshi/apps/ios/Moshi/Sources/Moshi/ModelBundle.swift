/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import CMoshi
import Foundation

/// What is known of an exported bundle without loading it.
public struct ModelBundle {
  public let folder: URL
  public let model: String
  public let task: String
  public let backend: String
  public let attribution: String
  /// What the `info` verb predicts.
  public let memoryBytes: Int64

  public init(folder: URL) throws {
    var bundle = moshi_app_bundle()
    try check(moshi_app_describe(folder.path, &bundle))
    self.folder = folder
    model = string(bundle.model)
    task = string(bundle.task)
    backend = string(bundle.backend)
    attribution = string(bundle.attribution)
    memoryBytes = bundle.memory_bytes
  }

  /// Copies a bundle to `folder`, in place of the one there, which a failure leaves alone.
  public static func install(from source: URL, to folder: URL) throws {
    try check(moshi_app_import_folder(folder.path, source.path))
  }

  /// Translates the clip in a folder that apps/prepare.py wrote. Returns a line that says so, or
  /// throws if the result is wrong.
  public static func selfTest(folder: URL) throws -> String {
    var report: UnsafePointer<CChar>?
    try check(moshi_app_self_test(folder.path, &report))
    return string(report)
  }

  /// Empty if the bundle should fit.
  public func memoryWarning(available: Int64) -> String {
    string(moshi_app_memory_warning(memoryBytes, available))
  }
}
