#!/usr/bin/env bash
# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Builds the iOS core for Linux, and runs the Swift that needs no iOS against it.
# It needs swiftc 6. .ci/apps runs the same Swift, against the Android library's core.
set -euo pipefail
cd "$(dirname "$0")/../../.."
swiftc --version
ios=$PWD/examples/models/moshi/apps/ios
build=$PWD/build/apps/swift
python=$PWD/.venv/bin/python
PATH=$PWD/.venv/bin:$PATH

cmake -S "$ios/core" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DPYTHON_EXECUTABLE="$python"
cmake --build "$build" --target moshi_core
[ -f "$build/self-test/clip.f32" ] || "$python" -m examples.models.moshi.apps.prepare "$build/self-test"

# The wheel's libraries stand in for the SwiftPM products.
wheel=$("$python" -c 'import importlib.metadata as m; print(m.distribution("executorch").locate_file("executorch/lib"))')
tests/apps/swift/build.sh "$build" \
  -L "$wheel" -Xlinker -rpath -Xlinker "$wheel" \
  -lmoshi_core -Xlinker --no-as-needed \
  -lexecutorch -lexecutorch_{backend_xnnpack,kernels_optimized,threadpool} -lstdc++

# A use of freed memory then shows, also at exit.
cc -shared -fPIC -o "$build/slow_exit.so" tests/apps/slow_exit.c
check=(timeout 600 env LD_PRELOAD="$build/slow_exit.so"
  GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0
  "$build/check" "$build/self-test" "$build/scratch")

rm -rf "$build/scratch"
"${check[@]}"
# An exit races with the other threads, so one run could be lucky.
for during in {frame,load,live}{,,,,}; do
  "${check[@]}" "$during"
done
mkdir -p "$build/package"
cp "$ios/Moshi/Package.swift.in" "$build/package/Package.swift"
swift package --package-path "$build/package" dump-package >/dev/null
