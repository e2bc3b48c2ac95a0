# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What a release wrote still opens, and what was written against it still works.

Everything in released/COMMIT was made by that commit, and is never made again.
"""

import json
import sys

import pytest
import soundfile

from examples.models.moshi import Session, bundle_info, check_bundle, load_audio

from . import oracle
from .conftest import RELEASED, ROOT, call, cli, run_greedily, unpack_release
from .released import surface

WORDS = "three one four zero seven nine"


@pytest.mark.parametrize("part", surface.PARTS, ids=lambda part: part.__name__)
def test_every_released_name_is_still_there(part, stored):
    rows = [
        row.split("\t") for row in (RELEASED / "surface.txt").read_text().splitlines()
    ]
    released = {line for kind, line in rows if kind == part.__name__}
    assert len(released) > 30
    assert released - set(part(stored / "demo")) == set()


def test_a_quantized_bundle_translates_as_it_did(stored):
    with Session(stored / "demo", temperature=0) as session:
        output = session.run(load_audio(stored / "clip.wav"))
    record = json.loads((stored / "demo.json").read_text())
    assert output.text == record["text"] == WORDS
    assert output.to_json()["words"] == record["words"]
    assert bundle_info(stored / "demo")["format_version"] == 1


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("stt", ["--audio_path", "{}/clip.wav"]),  # with static attention
        ("tts", ["--token_ids", "260,7 261 9,270", "--voice", "{}/voice.safetensors"]),
    ],
)
def test_a_float_bundle_gives_the_frames_that_it_did(stored, name, flags):
    ours, _ = run_greedily(stored / name, *(flag.format(stored) for flag in flags))
    record = json.loads((stored / f"{name}.json").read_text())
    assert ours["frames"] == record["frames"] and len(record["frames"]) > 12
    assert ours["end_of_turn"] == pytest.approx(record["end_of_turn"], abs=1e-4)


def test_bundles_of_format_2_give_what_they_did(stored, tmp_path):
    folder = unpack_release("2dbb676", tmp_path)
    voice = ("--token_ids", "260,7 261 9,270", "--voice", folder / "voice.safetensors")
    for name, flags, same in [
        ("demo", ("--audio_path", stored / "clip.wav"), "words"),
        ("tts", voice, "frames"),
    ]:
        assert bundle_info(folder / name)["format_version"] == 2
        assert check_bundle(folder / name)
        record = json.loads((folder / f"{name}.json").read_text())
        assert run_greedily(folder / name, *flags)[0][same] == record[same] != []


def test_a_code_file_decodes_whole_and_is_written_the_same(stored, tmp_path):
    bundle, codes, wav = stored / "demo", stored / "clip.mimi", tmp_path / "out.wav"
    result = cli("decode", bundle, "--input", codes, "--output", wav)
    assert result.returncode == 0, result.stderr
    then, now = (soundfile.read(path)[0] for path in (stored / "decoded.wav", wav))
    assert oracle.snr(then, now) > 30 > oracle.snr(then[1920:], now[:-1920])
    encoded = cli("encode", bundle, "--input", stored / "clip.wav", "--output", "-")
    assert encoded.stdout == codes.read_bytes()


def test_a_c_program_built_on_the_released_headers(sanitized, stored):
    pcm = load_audio(stored / "clip.wav").tobytes()
    result = call(sanitized / "released_program", stored / "demo", stdin=pcm)
    assert result.returncode == 0, result.stderr
    assert result.stdout.decode().splitlines() == [WORDS, WORDS]


def test_the_installed_names_and_the_modules_that_are_run():
    script = """
import importlib.metadata, pickle
from executorch_moshi import *
from executorch_moshi.results import Word as Old
(entry,) = importlib.metadata.entry_points(name="executorch-moshi")
assert entry.value == "executorch_moshi.cli:main" and callable(entry.load())
assert Old is Word is pickle.loads(b"cexecutorch_moshi.results\\nWord\\n.")
print(subtitles.srt([Word("a", 0, 1)]))
"""
    result = call(sys.executable, "-c", script)
    assert b"00:00:01,000" in result.stdout, result.stderr
    for module in ("", ".export_moshi", ".apps.prepare"):
        result = call(sys.executable, "-m", f"{surface.PACKAGE}{module}", "--help")
        assert result.stdout.startswith(b"usage:") and not result.stderr
    for name in ("model.py", "mimi.py", "runner/include/moshi.h", "README.md"):
        assert (ROOT / "examples/models/moshi" / name).is_file()
