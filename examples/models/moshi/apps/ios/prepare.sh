#!/usr/bin/env bash
# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Builds what the Swift package and the app need before Xcode can open them.
# PYTHON is the Python that has executorch-moshi; the default is the one in .venv.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../../../.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}

fail() {
  echo "error: $*" >&2
  exit 1
}

xcrun --sdk iphoneos --show-sdk-path >/dev/null 2>&1 ||
  fail "this needs a Mac with Xcode and its iOS SDK; see xcode-select --print-path"
python=$("$python" -c 'import cmake, ninja, sys; print(sys.executable)') ||
  fail "run 'make demo' first, or set PYTHON to the Python that has executorch-moshi"

branch=${EXECUTORCH_BRANCH:-$("$python" "$here/../versions.py" executorch-branch)}
sed "s|@EXECUTORCH_BRANCH@|$branch|" "$here/Moshi/Package.swift.in" >"$here/Moshi/Package.swift"

PATH=$("$python" -c 'import cmake, ninja; print(f"{cmake.CMAKE_BIN_DIR}:{ninja.BIN_DIR}")'):$PATH
libraries=()
for sdk in iphoneos iphonesimulator; do
  build=$here/build/$sdk
  cmake -S "$here/core" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_SYSTEM_NAME=iOS -DCMAKE_SYSTEM_PROCESSOR=arm64 -DCMAKE_OSX_ARCHITECTURES=arm64 \
    -DCMAKE_OSX_SYSROOT="$sdk" -DCMAKE_OSX_DEPLOYMENT_TARGET=17.0 -DPYTHON_EXECUTABLE="$python"
  cmake --build "$build" --target moshi_core
  libraries+=(-library "$build/libmoshi_core.a")
done

# Without headers: its module map would collide with that of ExecuTorch's framework.
framework=$here/Moshi/build/MoshiCore.xcframework
rm -rf "$framework"
mkdir -p "$(dirname "$framework")"
xcodebuild -create-xcframework "${libraries[@]}" -output "$framework"

cd "$root"
"$python" -m examples.models.moshi.apps.prepare "$here/build/self-test"
