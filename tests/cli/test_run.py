# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The commands `run` and `info`, and moshi_runner, as a user calls them."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile
import soxr

from examples.models.moshi import Session, load_audio
from testbed import oracle

from ..conftest import assert_clean_failure, call, cli, reseal, runner


@pytest.fixture(scope="module")
def expected(hibiki_bundle, pcm):
    with Session(hibiki_bundle, seed=3) as session:
        return session.run(pcm), session.stats().tail_capped


@pytest.mark.parametrize("piped", [False, True])
def test_text_audio_and_json_are_the_sessions(
    program, hibiki_bundle, wav, expected, tmp_path, piped
):
    expected, capped = expected
    output, record = tmp_path / "é out.wav", tmp_path / "out.json"
    result = program(
        hibiki_bundle, "-" if piped else wav, output, record, stdin=wav.read_bytes()
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.decode() == expected.text + "\n"
    assert len(result.stderr.splitlines()) == 1 + capped and "ms each" in result.stderr
    assert json.loads(record.read_text()) == expected.to_json() | {
        "tail_capped": capped
    }
    audio, rate = soundfile.read(output, dtype="float32")
    assert rate == 24000 and len(audio) == oracle.FRAME * len(expected.frames)
    assert np.abs(audio - expected.audio.clip(-1, 1)).max() <= 2**-15


def edit_manifest(**changes):
    def edit(bundle):
        manifest = json.loads((bundle / "manifest.json").read_text())
        reseal(bundle, manifest | changes)

    return edit


def zero_fill(bundle):
    (bundle / "decoder.pte").write_bytes(bytes((bundle / "decoder.pte").stat().st_size))


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda b: (b / "manifest.json").unlink(), "manifest.json"),
        (lambda b: os.truncate(b / "manifest.json", 100), "not valid JSON"),
        (lambda b: os.truncate(b / "depth_1.pte", 5000), "depth_1.pte"),
        (lambda b: (b / "encoder.pte").unlink(), "encoder.pte"),
        (zero_fill, "decoder.pte"),
        (edit_manifest(format_version=99), "format version 99"),
        (edit_manifest(card=65), "audio_logits"),
        (edit_manifest(delays=[0]), "delays"),
        (edit_manifest(stages={}), "encode"),
        (edit_manifest(tokenizer="../tokenizer.model"), "tokenizer"),
        (lambda b: os.truncate(b / "tokenizer.model", 100), "tokenizer.model"),
    ],
)
def test_a_damaged_bundle_is_named_and_outputs_are_kept(
    program, hibiki_bundle, wav, tmp_path, damage, word
):
    damage(shutil.copytree(hibiki_bundle, tmp_path / "bundle"))
    (tmp_path / "out.wav").write_text("before")
    result = program(
        tmp_path / "bundle", wav, tmp_path / "out.wav", tmp_path / "out.json"
    )
    assert_clean_failure(result, word)
    assert len(result.stderr.splitlines()) == 1
    assert (tmp_path / "out.wav").read_text() == "before"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "out.wav"]


def test_bad_paths_are_named(program, hibiki_bundle, wav, tmp_path):
    outputs = (tmp_path / "out.wav", tmp_path / "out.json")
    for audio in (
        tmp_path / "absent.wav",
        hibiki_bundle / "manifest.json",
        hibiki_bundle,
    ):
        assert_clean_failure(program(hibiki_bundle, audio, *outputs), audio)
    nowhere = tmp_path / "absent" / "out.wav"
    assert_clean_failure(program(hibiki_bundle, wav, nowhere, outputs[1]), nowhere)
    assert not list(tmp_path.iterdir())


def test_a_link_is_written_through_but_never_onto_the_input(
    program, hibiki_bundle, wav, tmp_path
):
    link, real = tmp_path / "link.wav", shutil.copy(wav, tmp_path / "real.wav")
    link.symlink_to(real)
    assert_clean_failure(
        program(hibiki_bundle, real, link, tmp_path / "j"), "different files"
    )
    assert real.read_bytes() == wav.read_bytes()
    assert program(hibiki_bundle, wav, link, tmp_path / "j").returncode == 0
    assert link.is_symlink() and soundfile.info(real).subtype == "PCM_16"


def test_a_full_disk_is_named(program, hibiki_bundle, wav, tmp_path):
    result = program(hibiki_bundle, wav, "/dev/full", tmp_path / "out.json")
    assert result.returncode == 1 and not list(tmp_path.iterdir())
    assert result.stderr == "error: cannot write /dev/full: No space left on device\n"


@pytest.mark.parametrize(
    ("container", "subtype", "channels"),
    [
        ("WAV", "PCM_U8", 1),
        ("WAV", "PCM_16", 2),
        ("WAVEX", "PCM_24", 2),
        ("WAV", "PCM_32", 1),
        ("WAV", "DOUBLE", 1),
        ("RF64", "PCM_16", 1),
    ],
)
def test_the_runner_reads_wav_as_libsndfile_does(
    sanitized, moshi_bundle, pcm, tmp_path, container, subtype, channels
):
    tracks = np.stack([pcm, pcm[::-1]][:channels], 1)
    soundfile.write(tmp_path / "in.wav", tracks, 24000, subtype, format=container)
    result = call(
        *(sanitized / "runner" / "moshi_runner", "--model_path", moshi_bundle),
        *("--audio_path", tmp_path / "in.wav", "--json_path", "-"),
    )
    with Session(moshi_bundle) as session:
        codes = session.run(load_audio(tmp_path / "in.wav")).input_codes
    assert json.loads(result.stdout)["input_codes"] == codes


@pytest.mark.parametrize(
    ("name", "dtype", "scale"), [("f32", "<f4", 1), ("s16", "<i2", 32768)]
)
def test_the_runner_takes_and_gives_raw_pcm_on_pipes(
    moshi_bundle, pcm, name, dtype, scale
):
    raw = (pcm * scale).astype(dtype)
    result = runner(
        *("--model_path", moshi_bundle, "--audio_path", "-", "--output_path", "-"),
        *("--input_format", name, "--output_format", name),
        stdin=raw.tobytes(),
    )
    with Session(moshi_bundle) as session:
        audio = session.run(raw / np.float32(scale)).audio
    ours = np.frombuffer(result.stdout, dtype) / scale
    assert np.abs(ours.clip(-1, 1) - audio.clip(-1, 1)).max() <= 2**-15


def test_another_rate_is_resampled_by_python_and_refused_by_the_runner(
    moshi_bundle, pcm, tmp_path
):
    path = tmp_path / "in.wav"
    soundfile.write(path, soxr.resample(pcm, 24000, 44100), 44100)
    assert oracle.snr(pcm, load_audio(path)[: len(pcm)]) > 30
    assert_clean_failure(
        runner("--model_path", moshi_bundle, "--audio_path", path), "44100", "ffmpeg"
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--what"],
        ["--seed", "-1"],
        ["--temperature", "hot"],
        ["--input_format", "mp3"],
        ["--top_k"],
    ],
)
def test_the_runner_names_a_bad_flag(flags):
    assert_clean_failure(runner(*flags), flags[0])


def test_help():
    assert b"--audio_path" in runner("--help").stdout
    assert b"--qlinear-group-size" in cli("export", "--help").stdout
    assert_clean_failure(cli("run"), "BUNDLE")


def test_info_describes_a_bundle(hibiki_bundle, tmp_path):
    result = cli("info", hibiki_bundle, "--json", tmp_path / "info.json")
    assert b"translation" in result.stdout and b"12 frames" in result.stdout
    info = json.loads((tmp_path / "info.json").read_text())
    longer = json.loads(
        cli("info", hibiki_bundle, "--context", 112, "--json", "-").stdout
    )
    # 100 more frames of float keys and values, in 2 layers of width 64.
    assert longer["memory_bytes"] - info["memory_bytes"] == 100 * 2 * 4 * 2 * 64
    assert_clean_failure(cli("info", tmp_path), "not a bundle")


def test_a_missing_compiler_says_what_to_install(hibiki_bundle, wav, tmp_path):
    bare = {"PATH": str(tmp_path), "EXECUTORCH_MOSHI_CACHE": str(tmp_path / "cache")}
    result = cli("run", hibiki_bundle, "--input", wav, env=bare)
    assert_clean_failure(result, "C++17 compiler", "install")
