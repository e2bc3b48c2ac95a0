# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A run's outputs appear together or not at all, and never on what it reads."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
import soundfile

from examples.models.moshi import MoshiError, runner_path
from examples.models.moshi.common.outputs import Outputs
from examples.models.moshi.common.source import EMBEDDED

from ..conftest import assert_clean_failure, call, cli, runner
from ..support import audio_forms
from ..support.comparing import contents
from ..support.processes import small_disk, started, wait_until

CLIP = EMBEDDED / "clip.wav"
TEXT = (EMBEDDED / "clip.txt").read_text().strip()
PYTHON = (sys.executable, "-m", "examples.models.moshi")


def test_one_output_that_fails_keeps_the_other(program, demo, outputs):
    for paths in ((outputs / "a.wav", "/dev/full"), ("/dev/full", outputs / "a.json")):
        result = program(demo, CLIP, *paths)
        assert result.returncode == 1 and "cannot write /dev/full" in result.stderr
        assert contents(outputs) == UNTOUCHED


def test_a_compressed_output_on_a_full_disk(demo, outputs):
    flags = ("--input", CLIP, "--output", outputs / "a.flac")
    result = cli("run", demo, *flags, preexec_fn=small_disk)
    assert result.stderr == f"error: cannot write {outputs}/a.flac: File too large\n"
    assert contents(outputs) == UNTOUCHED


@pytest.mark.parametrize("blocked", ["a.wav", "a.json"])
def test_a_rename_that_fails_undoes_the_others(command, wav, outputs, blocked):
    with started(*command, "-", stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(wav.read_bytes()[:50000])
        process.stdin.flush()
        wait_until(lambda: len(list(outputs.glob("*.partial-*"))) == 2)
        next(outputs.glob(f"{blocked}.partial-*")).unlink()
        message = process.communicate()[1]
    assert f"error: cannot write {outputs / blocked}" in message
    assert contents(outputs) == UNTOUCHED


def test_no_verb_replaces_what_it_reads(demo, tmp_path):
    bundle = shutil.copytree(demo, tmp_path / "bundle")
    model = shutil.copytree(EMBEDDED, tmp_path / "model")
    audio, manifest = shutil.copy(CLIP, tmp_path / "d.wav"), bundle / "manifest.json"
    os.link(audio, tmp_path / "hard.wav")
    (tmp_path / "soft").symlink_to(bundle)
    around, image = tmp_path / "soft" / "decoder.pte", tmp_path / "a.png"
    before, native = contents(tmp_path), (runner_path(), "--model_path", bundle)
    for arguments in (
        (*PYTHON, "bench", bundle, "--input", audio, "--json", audio),
        (*PYTHON, "bench", bundle, "--json", image, "--plot", image),
        (*PYTHON, "info", bundle, "--json", manifest),
        (*PYTHON, "run", bundle, "--input", audio, "--srt", manifest),
        (*PYTHON, "run", bundle, "--input", audio, "--output", tmp_path / "hard.wav"),
        (*PYTHON, "run", bundle, "--input", audio, "--output-dir", tmp_path),
        (*PYTHON, "encode", bundle, "--input", audio, "--output", around),
        (*PYTHON, "decode", bundle, "--input", audio, "--output", audio),
        (*PYTHON, "verify", bundle, "--model", model, "--json", model / "config.json"),
        (*native, "--audio_path", audio, "--json_path", around),
        (*native, "--audio_path", audio, "--output_dir", tmp_path),
        (*native, "--bench", "--json_path", manifest),
        (
            "sh",
            "-c",
            '"$@" < "$0"',
            audio,
            *native,
            "--audio_path=-",
            "--output_path",
            audio,
        ),
        (
            "sh",
            "-c",
            '"$@" < "$0"',
            audio,
            *PYTHON,
            "run",
            bundle,
            "--input=-",
            "--json",
            audio,
        ),
    ):
        assert_clean_failure(call(*arguments), "must be different files")
    assert contents(tmp_path) == before


def test_a_read_only_file_is_not_replaced(program, demo, outputs):
    (outputs / "a.json").chmod(0o444)
    result = program(demo, CLIP, outputs / "a.wav", outputs / "a.json")
    assert_clean_failure(result, "a.json is read-only")
    assert contents(outputs) == UNTOUCHED


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_on_a_silent_pipe_leaves_nothing(command, wav, outputs, number):
    with started(*command, "-", stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(wav.read_bytes()[:60000])
        process.stdin.flush()
        wait_until(lambda: any(p.stat().st_size > 9999 for p in outputs.iterdir()))
        process.send_signal(number)
        assert process.wait(60) == 130
        assert process.stderr.read() == "error: interrupted\n"
    assert contents(outputs) == UNTOUCHED


@pytest.mark.parametrize("twice", [False, True])
def test_ctrl_c_ends_a_live_input_and_a_second_abandons_it(command, outputs, twice):
    header = audio_forms.by_hand(np.zeros(0), whole=0, size=0)
    full, writer = os.pipe()
    if twice:  # so that the run waits at its first text, and cannot end by itself
        os.set_blocking(writer, False)
        with suppress(BlockingIOError):
            while True:
                os.write(writer, bytes(4096))
        os.set_blocking(writer, True)
    with started(*command, "-", stdin=subprocess.PIPE, stdout=writer) as process:
        fcntl.fcntl(process.stdin, fcntl.F_SETPIPE_SZ, 1 << 17)
        process.stdin.buffer.write(header + bytes(96000))
        process.stdin.flush()
        if twice:
            wait_until(
                lambda: "pipe_write" in open(f"/proc/{process.pid}/wchan").read()
            )
            wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll())
        else:
            wait_until(lambda: any(p.stat().st_size > 9999 for p in outputs.iterdir()))
            os.close(full)  # Ctrl-C ends the whole pipeline
            process.send_signal(signal.SIGINT)
        status = process.wait(60)
    if twice:
        assert status in (130, -signal.SIGINT) and contents(outputs) == UNTOUCHED
    else:
        frames = json.loads((outputs / "a.json").read_text())["frames"]
        assert status == 0 and len(frames) > 2
        assert soundfile.info(outputs / "a.wav").frames == 1920 * len(frames)


@pytest.mark.parametrize("front", ["run", "moshi_runner"])
def test_many_inputs_and_one_that_is_bad(demo, tmp_path, front):
    (tmp_path / "other").mkdir()
    inputs = [tmp_path / "a.wav", tmp_path / "bad.wav", tmp_path / "other" / "a.wav"]
    for path in inputs:
        path.write_bytes(b"no audio" * 9 if path.stem == "bad" else CLIP.read_bytes())
    if front == "run":
        flags = [f"--input={path}" for path in inputs]
        result = cli("run", demo, *flags, "--output-dir", tmp_path / "out")
    else:
        flags = [f"--audio_path={path}" for path in inputs]
        result = runner("--model_path", demo, *flags, "--output_dir", tmp_path / "out")
    assert result.returncode == 1 and result.stdout.decode().splitlines() == 2 * [TEXT]
    assert f"error: {inputs[1]}" in result.stderr
    assert result.stderr.endswith("error: 1 of 3 inputs failed\n")
    written = contents(tmp_path / "out")
    kinds = ("txt", "srt", "wav") if front == "run" else ("json", "wav")
    assert written.keys() == {f"{stem}.{k}" for stem in ("a", "a-2") for k in kinds}
    assert all(written[f"a.{kind}"] == written[f"a-2.{kind}"] != b"" for kind in kinds)


def test_many_inputs_need_a_folder_for_their_files(demo, tmp_path):
    twice = ("run", demo, "--input", CLIP, "--input", CLIP)
    assert cli(*twice).stdout.decode().splitlines() == 2 * [TEXT]
    assert_clean_failure(cli(*twice, "--json", tmp_path / "a.json"), "--output-dir")


def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    script = """
import os, time
from examples.models.moshi.backends.target import CPU
from examples.models.moshi.pipeline import workers
with workers.pool(1, CPU) as pool:
    print(pool.submit(os.getpid).result(), flush=True)
    pool.submit(time.sleep, 600).result()
"""
    with started(sys.executable, "-c", script) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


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
        with Outputs() as files:
            first, _ = files.open("/dev/full"), files.open(outputs / "a.wav")
            first.write(bytes(10**6))
    assert contents(outputs) == UNTOUCHED


def test_a_replaced_output_keeps_its_permissions(program, moshi_bundle, wav, tmp_path):
    output = tmp_path / "out.wav"
    output.touch(0o600)
    assert program(moshi_bundle, wav, output, tmp_path / "j").returncode == 0
    assert output.stat().st_size > 9999 and output.stat().st_mode & 0o777 == 0o600


def test_a_link_to_a_new_file_is_written_through(program, moshi_bundle, wav, tmp_path):
    (tmp_path / "link").symlink_to("real.wav")
    assert program(moshi_bundle, wav, tmp_path / "link", tmp_path / "j").returncode == 0
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real.wav").is_file()


def test_two_names_for_one_new_file_are_refused(program, moshi_bundle, wav, tmp_path):
    result = program(moshi_bundle, wav, tmp_path / "out", f"{tmp_path}/./out")
    assert_clean_failure(result, "different files")
    assert not list(tmp_path.iterdir())
