# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A file whose name the user did not give is never replaced, unless they ask."""

import shutil
import subprocess
import sys

import pytest

from examples.models.moshi import runner_path
from examples.models.moshi.cli import export as export_command

from ..conftest import ROOT, call


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def became(result, path):
    return set(result.stderr.split(f"{path} -> ")[1].splitlines()[0].split(", "))


@pytest.fixture(params=["run", "moshi_runner"])
def command(request, stored, tmp_path):
    """Writes NAME.wav and NAME.json to `subs`, for the input that is appended."""
    bundle, subs = stored / "demo", tmp_path / "subs"
    subs.mkdir()
    if request.param == "run":
        verb = (sys.executable, "-m", "examples.models.moshi", "run", bundle)
        return (*verb, "--formats=wav,json", "--output-dir", subs, "--input")
    return (runner_path(), "--model_path", bundle, "--output_dir", subs, "--audio_path")


def test_an_earlier_result_is_kept_unless_overwrite_is_given(command, stored, tmp_path):
    talk, subs = shutil.copy(stored / "clip.wav", tmp_path / "t.wav"), tmp_path / "subs"
    (subs / "t.json").write_text("edited")
    (subs / "t-2.wav").symlink_to(tmp_path / "elsewhere")
    for _ in range(2):  # the same result is not stored twice
        result = call(*command, talk)
        assert result.returncode == 0, result.stderr
        assert became(result, talk) == {f"{subs}/t-3.wav", f"{subs}/t-3.json"}
        names = {path.name for path in subs.iterdir()}
        assert names == {"t.json", "t-2.wav", "t-3.wav", "t-3.json"}
    assert (subs / "t.json").read_text() == "edited"
    assert not (tmp_path / "elsewhere").exists()

    result = call(*command, talk, "--overwrite")
    assert became(result, talk) == {f"{subs}/t.wav", f"{subs}/t.json"}
    assert (subs / "t.json").read_bytes() == (subs / "t-3.json").read_bytes() != b""


def test_a_file_that_appears_during_the_run_is_kept(command, stored, tmp_path):
    subs, clip = tmp_path / "subs", (stored / "clip.wav").read_bytes()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "-"], cwd=ROOT, **pipes) as process:
        process.stdin.write(clip[:-2])
        process.stdin.flush()
        assert process.stdout.read(1)  # the first text, so the outputs are open
        (subs / "stdin.json").write_text("the user's")
        process.communicate(clip[-2:])
    written = contents(subs)
    assert process.returncode == 0 and written.pop("stdin.json") == b"the user's"
    assert written.keys() == {"stdin-2.wav", "stdin-2.json"} and all(written.values())


def test_the_demo_can_be_repeated_and_keeps_another_demo_wav(
    stored, tmp_path, monkeypatch, capsys
):
    bundle = shutil.copytree(stored / "demo", tmp_path / "demo")
    monkeypatch.setattr(export_command, "run_job", lambda *_: bundle)
    (bundle / "demo.wav").write_text("the user's")
    for _ in range(2):
        export_command.demo(str(bundle))
        assert f"speech is in {bundle}/demo-2.wav\n" in capsys.readouterr().err
    assert (bundle / "demo.wav").read_text() == "the user's"
    assert {path.stem for path in bundle.glob("*.wav")} == {"demo", "demo-2"}
