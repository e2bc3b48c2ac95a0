# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

name: iOS

on:
  push:
    branches: [main]
  pull_request:
    paths: [examples/models/moshi/**, tests/apps/**, constraints.txt, .github/workflows/ios.yml]
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  app:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the exporter and XcodeGen
        run: |
          make .venv/.product
          brew install xcodegen
      - name: Build the app, unsigned
        working-directory: examples/models/moshi/apps/ios
        run: |
          ./prepare.sh
          xcodegen
          xcodebuild -project MoshiDemo.xcodeproj -scheme MoshiDemo -configuration Release \
            -destination generic/platform=iOS CODE_SIGNING_ALLOWED=NO build
      - name: Pack the XCFramework, alone and in its Swift package
        working-directory: examples/models/moshi/apps/ios
        run: |
          out=$RUNNER_TEMP/out
          mkdir "$out"
          # zip follows the links to the C headers.
          zip -qr "$out/Moshi-swift-package.zip" Moshi/{Package.swift,Sources,build}
          cd Moshi/build && zip -qr "$out/MoshiCore.xcframework.zip" MoshiCore.xcframework
      - uses: actions/upload-artifact@v4
        with:
          name: ios
          if-no-files-found: error
          path: ${{ runner.temp }}/out/*

  # The Swift that needs no iOS, run against the real model. This image has Swift.
  swift-on-linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for PyTorch
        run: sudo rm -rf /usr/share/dotnet /usr/local/.ghcup
      - run: make .venv/.product
      - run: tests/apps/swift/run.sh
