# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

import os
import shutil
import tarfile

import pytest
from filelock import FileLock

from ..support import delivery
from .core import Core
from .support import APPS, BUILD, JNI, ROOT, run


@pytest.fixture(scope="session")
def self_test(tmp_path_factory):
    """What apps/prepare.py writes, from the export that the CI jobs share."""
    from examples.models.moshi import export
    from examples.models.moshi.apps.prepare import add_clip

    demo = ROOT / "build/demo"
    with FileLock(BUILD / "demo.lock"):
        if not (demo / "manifest.json").exists():
            export("demo", demo)
    folder = shutil.copytree(demo, tmp_path_factory.mktemp("apps") / "self-test")
    add_clip(folder)
    return folder


@pytest.fixture(scope="session")
def tts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/released/fd85c8c/files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "tts"


@pytest.fixture(scope="session")
def unforgiving(tmp_path_factory):
    """An environment in which a use of freed memory shows, also at exit."""
    library = tmp_path_factory.mktemp("exit") / "slow_exit.so"
    run("gcc", "-shared", "-fPIC", "-o", library, ROOT / "tests/apps/slow_exit.c")
    return os.environ | {
        "LD_PRELOAD": str(library),
        "GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0",
    }


@pytest.fixture
def server(self_test):
    with delivery.serving(self_test) as server:
        yield server


@pytest.fixture(scope="session")
def native_build():
    """The Android module's own CMake project, for this machine."""
    from examples.models.moshi.runtime import native

    folder = BUILD / "jni"
    folder.mkdir(parents=True, exist_ok=True)
    options = ["-DMOSHI_WERROR=ON", "-DCMAKE_CXX_FLAGS_RELEASE=-O1"]
    with FileLock(BUILD / "jni.lock"):
        try:
            native.build_project(JNI, folder, options)
        except native.MoshiError:
            pytest.fail(folder.with_suffix(".log").read_text())
    return folder


@pytest.fixture
def core(native_build, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return Core(native_build / "libmoshi_jni.so")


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


@pytest.fixture(scope="session")
def swift_check(native_build, tmp_path_factory):
    """swift/main.swift as a command. The JNI library has the same C++ as the iOS core."""
    folder = tmp_path_factory.mktemp("swift")
    launcher = ROOT / "tests/apps/swift/debian13.sh"
    run(
        *(launcher.with_name("build.sh"), folder, "-L", native_build, "-lmoshi_jni"),
        *("-Xlinker", "-rpath", "-Xlinker", native_build),
        env=os.environ | {"SWIFT_LAUNCHER": str(launcher)},
    )
    return [launcher, folder / "check"]
