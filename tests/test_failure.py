# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A full disk, Ctrl-C, a kill, or two at once: one message, and nothing is lost."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from examples.models.moshi import MoshiError, export, runner_path
from examples.models.moshi.common.bundle import staged_bundle
from examples.models.moshi.common.outputs import whole_file
from examples.models.moshi.runtime.native import SOURCE

from . import audio_forms
from .conftest import ROOT, assert_clean_failure, call
from .test_export import contents
from .test_hub import FIND, environment  # noqa: F401


def small_disk():
    """A write fails once a file has 20 kB, as it would on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@contextmanager
def started(*command, **options):
    process = subprocess.Popen(
        [str(part) for part in command],
        cwd=ROOT,
        text=True,
        # A shell masks Ctrl-C for a job in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def outputs(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("a.wav", "a.json"):
        (tmp_path / "out" / name).write_text("before")
    return tmp_path / "out"


@pytest.fixture(params=["run", "moshi_runner"])
def command(request, hibiki_bundle, outputs):
    native = runner_path()
    if request.param == "run":
        start = (sys.executable, "-m", "examples.models.moshi", "run", hibiki_bundle)
        flags = ("--output", "--json", "--input")
    else:
        start = (native, "--model_path", hibiki_bundle)
        flags = ("--output_path", "--json_path", "--audio_path")
    files = (outputs / "a.wav", outputs / "a.json")
    return [*start, flags[0], files[0], flags[1], files[1], flags[2]]


UNTOUCHED = {"a.wav": b"before", "a.json": b"before"}


def test_a_disk_that_fills_keeps_the_old_outputs(command, wav, outputs):
    result = call(*command, wav, preexec_fn=small_disk)
    assert result.stderr == f"error: cannot write {outputs}/a.wav: File too large\n"
    assert result.returncode == 1 and contents(outputs) == UNTOUCHED


def test_text_that_cannot_be_written_is_a_failure(command, wav, outputs, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full, started(*command, wav, stdout=full) as process:
        message = process.communicate()[1]
    assert message == "error: cannot write stdout: No space left on device\n"
    assert process.returncode == 1 and contents(outputs) == UNTOUCHED


def test_ctrl_c_keeps_the_old_outputs(command, outputs, tmp_path):
    long = tmp_path / "long.wav"
    long.write_bytes(audio_forms.by_hand(np.zeros(0), size=10**8))
    os.truncate(long, 10**8)
    with started(*command, long) as process:
        wait_until(lambda: any(p.stat().st_size > 9999 for p in outputs.iterdir()))
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == "error: interrupted\n"
    assert process.returncode == 130 and contents(outputs) == UNTOUCHED


def test_the_output_that_failed_is_the_one_named(outputs):
    with pytest.raises(MoshiError, match="cannot write /dev/full"):
        with whole_file("/dev/full") as first, whole_file(outputs / "a.wav"):
            first.write(bytes(10**6))
    assert contents(outputs) == UNTOUCHED


def test_an_unreachable_hub_is_named(environment):  # noqa: F811
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        address = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        script = f"import time; time.sleep = lambda _: None  # between retries{FIND}"
        command = (sys.executable, "-c", script, "owner/model", "config.json", "")
        (message,) = call(*command, env=environment | address).stdout.splitlines()
    assert b"check the network" in message


def test_a_download_that_does_not_fit_blames_the_disk(environment):  # noqa: F811
    command = (sys.executable, "-c", FIND, "owner/model", "model.safetensors", "")
    result = call(*command, env=environment, preexec_fn=small_disk)
    assert b"File too large; make room, or set HF_HOME" in result.stdout


@pytest.fixture
def bundle(moshi_bundle, tmp_path):
    """With files of the user's own in it."""
    path = shutil.copytree(moshi_bundle, tmp_path / "bundle")
    (path / "notes").mkdir()
    (path / "notes" / "mine.txt").write_text("keep me")
    return path


REPLACED = {"manifest.json": b"new", "notes/mine.txt": b"keep me"}
# An export's last steps, which end as argv[2] says.
STAGE = """
import os, signal, sys
from examples.models.moshi import MoshiError
from examples.models.moshi.common import bundle

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

try:
    with bundle.staged_bundle(sys.argv[1]) as folder:
        (folder / "encoder.pte").write_bytes(bytes(30_000))
        if sys.argv[2] == "while writing":
            die()
except MoshiError as error:
    sys.exit(f"error: {error}")
"""


def test_an_export_to_a_full_disk_keeps_the_old_bundle(bundle, tmp_path):
    before = contents(tmp_path)
    result = call(sys.executable, "-c", STAGE, bundle, "", preexec_fn=small_disk)
    assert_clean_failure(result, f"cannot write {bundle}: File too large")
    assert contents(tmp_path) == before


def test_the_next_export_tidies_up_after_a_killed_one(bundle, tmp_path):
    before = contents(bundle)
    result = call(sys.executable, "-c", STAGE, bundle, "while writing")
    assert result.returncode == -signal.SIGKILL
    with staged_bundle(bundle) as folder:
        assert contents(bundle) == before
        (folder / "manifest.json").write_text("new")
    assert contents(bundle) == REPLACED and list(tmp_path.iterdir()) == [bundle]


def test_a_second_export_to_the_same_folder_is_refused(bundle, tmp_path):
    with staged_bundle(bundle) as folder:
        (folder / "manifest.json").write_text("new")
        result = call(sys.executable, "-c", STAGE, bundle, "")
        assert_clean_failure(result, "another export or download is writing", bundle)
        with pytest.raises(MoshiError, match="another export"):
            export("demo", bundle)
    assert contents(bundle) == REPLACED and list(tmp_path.iterdir()) == [bundle]


def test_files_that_appear_during_an_export_are_kept(tmp_path):
    with pytest.raises(MoshiError, match="holds other files"):
        with staged_bundle(tmp_path / "out"):
            (tmp_path / "out").mkdir()
            (tmp_path / "out" / "mine.txt").write_text("keep me")
    assert contents(tmp_path) == {"out/mine.txt": b"keep me"}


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
