// swift-tools-version:5.9
/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import PackageDescription

// prepare.sh holds this against the executorch wheel, whose headers build MoshiCore.
let wheelBranch = "swiftpm-1.5.1"
// That patch release is reported to have no branch. MoshiCore does not call what it adds to the
// runtime, get_thread_count(), so the frameworks of 1.5.0 stand in.
let executorchBranch = wheelBranch.hasSuffix("-1.5.1") ? "swiftpm-1.5.0" : wheelBranch

let package = Package(
  name: "Moshi",
  platforms: [.iOS(.v17)],
  products: [.library(name: "Moshi", targets: ["Moshi"])],
  dependencies: [
    .package(url: "https://github.com/pytorch/executorch.git", branch: executorchBranch)
  ],
  targets: [
    .binaryTarget(name: "MoshiCore", path: "build/MoshiCore.xcframework"),
    // An app must link with -all_load, or the kernels and back ends do not register.
    .target(
      name: "CMoshi",
      dependencies: [
        "MoshiCore",
        .product(name: "executorch", package: "executorch"),
        .product(name: "backend_coreml", package: "executorch"),
        .product(name: "backend_xnnpack", package: "executorch"),
        .product(name: "kernels_optimized", package: "executorch"),
      ],
      linkerSettings: [.linkedFramework("AudioToolbox"), .linkedLibrary("c++")]
    ),
    .target(name: "Moshi", dependencies: ["CMoshi"]),
  ]
)
