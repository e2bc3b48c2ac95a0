# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

name: Android

on:
  push:
    branches: [main]
  pull_request:
    paths: [examples/models/moshi/**, constraints.txt, .github/workflows/android.yml]
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  app:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      NDK: 28.2.13676358
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: gradle/actions/setup-gradle@v4
        with:
          gradle-version: 8.11.1
      - name: Make room for PyTorch
        run: sudo rm -rf /usr/share/dotnet /usr/local/.ghcup
      - name: Install the exporter
        run: make .venv/.product
      - name: Install the SDK's parts
        run: >-
          "$ANDROID_HOME/cmdline-tools/latest/bin/sdkmanager"
          "ndk;$NDK" "cmake;3.31.6" "platforms;android-35" "build-tools;35.0.0"
      - name: Build the library and the app
        working-directory: examples/models/moshi/apps/android
        run: gradle :moshi:publish :app:assembleDebug
      - name: Check for 16 KB pages
        run: |
          apk=examples/models/moshi/apps/android/app/build/outputs/apk/debug/app-debug.apk
          "$ANDROID_HOME/build-tools/35.0.0/zipalign" -c -P 16 4 "$apk"
          unzip -q "$apk" 'lib/*' 'assets/self-test/clip.f32' -d "$RUNNER_TEMP/apk"
          readelf -lW "$RUNNER_TEMP"/apk/lib/{arm64-v8a,x86_64}/*.so |
            awk '$1 == "LOAD" { n++; if ($NF != "0x4000") bad++ } END { exit !n || bad }'
      - name: Gather the APK, the AAR and its Maven repository
        working-directory: examples/models/moshi/apps/android
        run: |
          out=$RUNNER_TEMP/out
          mkdir "$out"
          cp app/build/outputs/apk/debug/app-debug.apk "$out/moshi-demo.apk"
          cp moshi/build/repository/executorch/moshi/moshi/*/*.aar "$out"
          cd moshi/build && zip -qr "$out/moshi-maven.zip" repository
      - uses: actions/upload-artifact@v4
        with:
          name: android
          if-no-files-found: error
          path: ${{ runner.temp }}/out/*
