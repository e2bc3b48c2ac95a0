#!/usr/bin/env bash
# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Builds the iOS core for Linux, and runs the Swift that needs no iOS against it.
# It needs swiftc 5.9 or newer, which is why it is not part of .ci/apps.
set -euo pipefail
cd "$(dirname "$0")/../../.."
ios=$PWD/examples/models/moshi/apps/ios
build=$PWD/build/apps/swift
python=$PWD/.venv/bin/python
PATH=$PWD/.venv/bin:$PATH

cmake -S "$ios/core" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DPYTHON_EXECUTABLE="$python"
cmake --build "$build" --target moshi_core sentencepiece-static
[ -f "$build/self-test/clip.f32" ] || "$python" -m examples.models.moshi.apps.prepare "$build/self-test"

echo "module CMoshi { header \"$ios/Moshi/Sources/CMoshi/include/moshi_app.h\" export * }" >"$build/module.modulemap"
swift=(swiftc -swift-version 5 -warnings-as-errors -I "$build")
"${swift[@]}" -module-name Moshi -emit-module -emit-module-path "$build/Moshi.swiftmodule" \
  -emit-library -static -o "$build/libMoshi.a" \
  "$ios"/Moshi/Sources/Moshi/{Benchmark,Live,ModelBundle,MoshiError,Session}.swift

# The wheel's libraries stand in for the SwiftPM products.
wheel=$("$python" -c 'import importlib.metadata as m; print(m.distribution("executorch").locate_file("executorch/lib"))')
"${swift[@]}" -o "$build/check" tests/apps/swift/main.swift "$ios"/App/{Controller,Screen}.swift \
  -L "$build" -L "$build/sentencepiece/src" -L "$wheel" -Xlinker -rpath -Xlinker "$wheel" \
  -lMoshi -lmoshi_core -lsentencepiece -Xlinker --no-as-needed \
  -lexecutorch -lexecutorch_{backend_xnnpack,kernels_optimized,threadpool} -lstdc++

rm -rf "$build/scratch"
"$build/check" "$build/self-test" "$build/scratch"
swift package --package-path "$ios/Moshi" --scratch-path "$build/package" dump-package >/dev/null
