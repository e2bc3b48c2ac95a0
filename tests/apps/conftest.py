# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

import shutil

import pytest

from .support import APPS, BUILD, JNI, ROOT, run


@pytest.fixture(scope="session")
def self_test(tmp_path_factory):
    """What apps/prepare.py writes, from the export that the lanes share."""
    from examples.models.moshi import export
    from examples.models.moshi.apps.prepare import add_clip

    demo = ROOT / "build/demo"
    if not (demo / "manifest.json").exists():
        export("demo", demo)
    folder = shutil.copytree(demo, tmp_path_factory.mktemp("apps") / "self-test")
    add_clip(folder)
    return folder


@pytest.fixture(scope="session")
def native_build():
    """The Android module's own CMake project, for this machine."""
    import cmake

    from examples.models.moshi.runtime import native

    folder = BUILD / "jni"
    folder.mkdir(parents=True, exist_ok=True)
    options = ["-DMOSHI_WERROR=ON", "-DCMAKE_CXX_FLAGS_RELEASE=-O1"]
    try:
        native.build_project(JNI, folder, options)
    except native.MoshiError:
        pytest.fail(folder.with_suffix(".log").read_text())
    run(f"{cmake.CMAKE_BIN_DIR}/cmake", "--build", folder, "--target", "moshi_runner")
    return folder


@pytest.fixture(scope="session")
def classes(tmp_path_factory):
    """Every Java source that imports nothing of Android, and the tests."""
    sources = [
        path
        for path in APPS.glob("android/*/src/main/java/**/*.java")
        if "\nimport android." not in path.read_text("utf-8")
    ]
    folder = tmp_path_factory.mktemp("classes")
    # Android 9 has little of Java's library after version 8.
    run(
        *("javac", "--release", "8", "-encoding", "UTF-8", "-Xlint:all", "-Werror"),
        *("-d", folder, "-h", folder, *sources, *ROOT.glob("tests/apps/java/*.java")),
    )
    return folder
