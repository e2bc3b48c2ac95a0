# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Which runner the package uses: one from its cache, or one that the user names."""

import os
import platform
import shutil
import signal
import sys

import psutil
import pytest

from examples.models.moshi import MoshiError, library_path, runner_path
from examples.models.moshi.common.source import EMBEDDED
from examples.models.moshi.runtime import native
from examples.models.moshi.runtime.native import SOURCE
from examples.models.moshi.runtime.sdk import VARIABLE

from ..conftest import assert_clean_failure, call, cli
from ..support.processes import started, wait_until


class Machine:
    """Its compiler only tells its version, and real CMake builds a one-line runner."""

    def __init__(self, folder, patch):
        self.compiler, self.log = folder / "bin" / "c++", folder / "builds"
        self.compiler.parent.mkdir()
        self.log.touch()
        source = folder / "source"
        source.mkdir()
        (source / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.28)\nproject(quick NONE)\n"
            f'file(APPEND "{self.log}" "built\\n")\n'
            "install(FILES CMakeLists.txt DESTINATION bin RENAME moshi_runner)\n"
            f'install(SCRIPT "{native.SOURCE}/cmake/list_files.cmake")\n'
        )
        self.install_compiler("gcc 12")
        patch.setattr(native, "SOURCE", source)
        patch.setattr(native, "_built", native._built.__wrapped__)  # as a new process
        patch.setenv("EXECUTORCH_MOSHI_CACHE", str(folder / "cache"))
        patch.setenv("PATH", str(self.compiler.parent))
        patch.delenv("CXX", raising=False)

    def install_compiler(self, version):
        self.compiler.write_text(f"#!/bin/sh\necho {version}\n")
        self.compiler.chmod(0o755)

    def builds(self):
        return len(self.log.read_text().split())


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_another_compiler_builds_another_runner(machine, monkeypatch):
    first = runner_path()
    assert runner_path() == first and machine.builds() == 1
    machine.install_compiler("gcc 13")
    second = runner_path()
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "c++ -stdlib=libc++")
        assert len({first, second, runner_path()}) == machine.builds() == 3
    machine.install_compiler("gcc 12")
    assert runner_path() == first and machine.builds() == 3


def test_another_processor_that_shares_the_cache_builds_its_own(machine, monkeypatch):
    first = runner_path()
    monkeypatch.setattr(platform, "machine", lambda: "another")
    assert runner_path() != first and machine.builds() == 2


def test_a_runner_outlives_its_compiler(machine, monkeypatch):
    built = runner_path()
    machine.install_compiler("offers to install one; exit 1")
    assert runner_path() == built
    machine.compiler.unlink()
    assert runner_path() == built and machine.builds() == 1
    with monkeypatch.context() as patch, pytest.raises(MoshiError, match="compiler"):
        patch.setattr(platform, "machine", lambda: "another")
        runner_path()
    built.write_bytes(b"")
    with pytest.raises(MoshiError, match="compiler"):
        runner_path()


def test_the_users_install_settings_do_not_move_ours(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("DESTDIR", str(tmp_path / "theirs"))
    monkeypatch.setenv("CMAKE_INSTALL_MODE", "ABS_SYMLINK")
    assert runner_path().is_file() and not runner_path().is_symlink()
    assert not (tmp_path / "theirs").exists()


@pytest.fixture
def ready(tmp_path):
    return shutil.copytree(library_path().parent.parent, tmp_path / "an sdk")


def with_runner(folder, tmp_path):
    """No compiler, and an empty cache."""
    cache = {"EXECUTORCH_MOSHI_CACHE": str(tmp_path / "cache"), "PATH": str(tmp_path)}
    return os.environ | cache | {VARIABLE: str(folder)}


@pytest.mark.parametrize("layout", ["sdk", "build folder"])
def test_the_verbs_use_the_runner_that_is_named(demo, ready, tmp_path, layout):
    if layout == "build folder":
        (ready / "bin/moshi_runner").rename(ready / "lib/moshi_runner")
        ready = ready / "lib"
    named = with_runner(ready, tmp_path)
    result = cli("run", demo, "--input", EMBEDDED / "clip.wav", env=named)
    assert result.stdout.split() == (EMBEDDED / "clip.txt").read_bytes().split()
    result = cli("bench", demo, "--frames", 4, "--warmup", 0, env=named)
    assert result.returncode == 0, result.stderr
    assert not list(tmp_path.glob("cache/runner-*"))


def older_library(folder):
    source = b'extern "C" int moshi_default_options() { return 0; }'
    output = folder / "lib" / native._LIBRARY
    call("c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", output, stdin=source)


@pytest.mark.parametrize(
    ("verb", "spoil", "words"),
    [
        ("run", shutil.rmtree, "does not exist"),
        ("run", lambda at: (shutil.rmtree(at), at.touch()), "is not a folder"),
        ("run", lambda at: shutil.rmtree(at / "lib"), "holds neither lib/libmoshi"),
        ("run", lambda at: next(at.glob("lib/libexecutorch.*")).unlink(), "libexec"),
        ("run", lambda at: next(at.glob("lib/libmoshi.*")).write_text("?"), "load"),
        ("run", older_library, "is older than this package"),
        ("bench", lambda at: (at / "bin/moshi_runner").chmod(0o644), "chmod +x"),
    ],
)
def test_a_named_runner_that_cannot_be_used_says_why(
    demo, ready, tmp_path, verb, spoil, words
):
    spoil(ready)
    clip = ("--input", EMBEDDED / "clip.wav")
    result = cli(verb, demo, *clip, env=with_runner(ready, tmp_path))
    assert_clean_failure(result, VARIABLE, ready, words)


class Build:
    """The first-use build, with real CMake, of a project that waits for our word."""

    SCRIPT = """
import pathlib, sys
from examples.models.moshi import cli
from examples.models.moshi.cli import info
from examples.models.moshi.runtime import native
native.SOURCE = pathlib.Path(sys.argv[1])
info.main = lambda **_: print(native.runner_path().read_text(), end="")
sys.exit(cli.main(["info", "."]))
"""

    def __init__(self, folder):
        self.source, self.cache = folder / "source", folder / "cache"
        self.log, self.go = folder / "compilers", folder / "go"
        self.source.mkdir()
        self.log.touch()
        (self.source / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.28)\nproject(slow NONE)\n"
            "add_custom_target(both ALL sh ${CMAKE_SOURCE_DIR}/compile.sh)\n"
            "install(PROGRAMS ${CMAKE_BINARY_DIR}/moshi_runner DESTINATION bin)\n"
            f'install(SCRIPT "{SOURCE}/cmake/list_files.cmake")\n'
        )
        (self.source / "compile.sh").write_text(
            f"echo $$ >> '{self.log}'\n"
            f"for i in $(seq 2400); do [ -e '{self.go}' ] || sleep 0.05; done\n"
            "echo built > moshi_runner\n"
        )

    def start(self):
        cache = os.environ | {"EXECUTORCH_MOSHI_CACHE": str(self.cache)}
        return started(sys.executable, "-c", self.SCRIPT, self.source, env=cache)

    def compilers(self):
        return [int(pid) for pid in self.log.read_text().split()]

    def folders(self):
        return [path for path in self.cache.iterdir() if path.is_dir()]


def test_two_first_uses_share_one_build(tmp_path):
    build = Build(tmp_path)
    with build.start() as first:
        wait_until(build.compilers)
        with build.start() as second:
            assert second.stderr.readline().startswith("Waiting for another build")
            build.go.touch()
            assert first.communicate()[0] == second.communicate()[0] == "built\n"
    assert len(build.compilers()) == len(build.folders()) == 1


def test_an_interrupted_build_leaves_no_compiler_and_no_files(tmp_path):
    build = Build(tmp_path)
    with build.start() as process:
        wait_until(build.compilers)
        compiler = psutil.Process(*build.compilers())
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith("once ...\nerror: interrupted\n")
    assert not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE
    assert not build.folders()


def test_a_damaged_cache_is_built_again(tmp_path):
    build = Build(tmp_path)
    build.go.touch()
    for _ in range(2):
        with build.start() as process:
            assert process.communicate()[0] == "built\n"
        (folder,) = build.folders()
        (folder / "bin" / "moshi_runner").unlink()
        (build.cache / "moshi-partial-build-killed").mkdir()
