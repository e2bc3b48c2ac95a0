# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Files with a clock, several tracks or several links; pipes; and the output formats."""

import json
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile

from examples.models.moshi import MoshiError, Output, Session, load_audio
from examples.models.moshi.cli.run import run_file
from examples.models.moshi.common.audio import timeline
from examples.models.moshi.common.audio.writing import KINDS
from examples.models.moshi.common.source import EMBEDDED
from testbed import oracle
from testbed.speech import RATE

from ...conftest import ROOT, assert_clean_failure, cli
from ...support import audio_forms as forms
from ...support.audio_forms import piped
from ...support.films import FILES, film, near, with_a_stray

WORDS = (EMBEDDED / "clip.txt").read_text().split()


@pytest.fixture
def times(demo, saved, tmp_path):
    def run(data, **options):
        record = tmp_path / "out.json"
        run_file(demo, saved(data), None, record, temperature=0, **options)
        words = json.loads(record.read_text())["words"]
        assert [w["word"] for w in words] == WORDS * (len(words) // len(WORDS))
        return [word["start"] for word in words]

    return run


@pytest.mark.parametrize("name", FILES)
def test_words_are_on_the_files_clock(times, clip, name):
    make, starts = FILES[name]
    assert times(make(clip)) == near(*starts)


def test_the_python_api_keeps_the_clock_too(demo, saved, clip, monkeypatch):
    monkeypatch.setattr(timeline, "LONGEST_SILENCE", 2.0)
    with Session(demo, temperature=0) as session:
        words = Output.join(session.stream_file(saved(film([(300, clip)])))).words
    assert [word.start for word in words] == near(300)


@pytest.mark.parametrize("kind", [("WAV", "PCM_16"), ("OGG", "VORBIS")])
def test_noisy_channels_in_opposite_phase_give_one_of_them(saved, clip, kind):
    noise = np.random.default_rng(0).normal(0, 2**-15, (len(clip), 2))
    data = forms.by_libsndfile(np.stack([clip, -clip], 1) + noise, *kind)
    assert oracle.snr(clip, load_audio(saved(data))[: len(clip)]) > 10


def test_one_early_packet_shifts_nothing(times, clip):
    assert times(with_a_stray(clip, -0.5)) == near(0, 8, 16)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp4", "aac"), ("mpegts", "aac")],
)
def test_sound_that_starts_late(times, clip, container, codec):
    assert times(film([(4, clip)], container=container, codec=codec)) == near(4)


def test_a_gap_of_hours_is_not_listened_to(times, clip, saved, monkeypatch):
    monkeypatch.setattr(timeline, "LONGEST_SILENCE", 2.0)
    data = film([(0, clip), (36000, clip)])
    assert times(data) == near(0, 36000) and len(load_audio(saved(data))) < 13 * RATE


def test_a_sender_that_skips_its_silence_keeps_its_clock(times, clip):
    comfort = [(0.4 * i, np.full(481, 1e-3, np.float32)) for i in range(20)]
    assert times(film([*comfort, (8, clip)])) == near(8)


def test_the_default_track_is_heard_and_another_may_be(times, clip, saved, demo):
    data = film([(0, 0 * clip)], [(0, clip)], default=1)
    assert times(data) == times(data, track="fre") == near(0)
    assert times(data, track="1") == []
    result = cli("run", demo, "--input", saved(data))
    assert "1 (eng), 2 (fre, in use); --track chooses" in result.stderr
    result = cli("run", demo, "--input", saved(data), "--track", 3)
    assert_clean_failure(result, "--track cannot be 3", "1 (eng), 2 (fre)")


@pytest.mark.parametrize("pipe", [False, True])
def test_chained_ogg(heard, saved, clip, monkeypatch, caplog, pipe):
    links = (("VORBIS", 44100, 2), ("VORBIS", 16000, 1), ("OPUS", 48000, 1))
    data = b"".join(forms.by_libsndfile(clip, "OGG", *link) for link in links)
    if pipe:
        with piped(monkeypatch, data) as path:
            assert heard(path) == 3 * WORDS
    else:
        assert heard(saved(data)) == 3 * WORDS
    assert not caplog.text


def test_joined_mp3_files_are_not_damaged(heard, saved, clip, caplog):
    one = forms.by_ffmpeg(clip, "mp3", "libmp3lame", 44100) + b"TAG" + bytes(125)
    assert heard(saved(2 * one)) == 2 * WORDS and not caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.mp3\n",
        "[playlist]\nFile1={}\n",
    ],
)
def test_a_playlist_is_refused(saved, clip, monkeypatch, text):
    other = saved(forms.OTHER["clip.mp3"](clip), "other.mp3")
    monkeypatch.chdir(other.parent)
    with pytest.raises(MoshiError, match="is not audio or video|no sound track"):
        load_audio(saved(text.format(other).encode(), "list.m3u8"))


@pytest.mark.parametrize("name", forms.PCM_WAV | forms.OTHER)
def test_a_pipe_gives_what_the_file_does(saved, clip, monkeypatch, name):
    data = (forms.PCM_WAV | forms.OTHER)[name](clip[:40000])
    with piped(monkeypatch, data) as path:
        streamed, whole = load_audio(path), load_audio(saved(data))
    assert abs(len(streamed) - len(whole)) < 0.1 * RATE
    assert oracle.snr(whole[:35000], streamed[:35000]) > 80


@pytest.mark.parametrize(
    "name",
    ["piped from ffmpeg.wav", "piped.flac", "clip.opus", "browser.webm", "clip.mp3"],
)
def test_words_come_before_a_pipe_ends(demo, clip, name):
    data = (forms.PCM_WAV | forms.OTHER)[name](clip)
    command = [
        sys.executable,
        "-m",
        "examples.models.moshi",
        "run",
        demo,
        "--input",
        "-",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["timeout", "100", *command], cwd=ROOT, **pipes) as process:
        process.stdin.write(data[: len(data) * 3 // 4])
        process.stdin.flush()
        assert process.stdout.read(5) == b"three"
        rest = process.communicate(data[len(data) * 3 // 4 :])[0]
    assert (b"three" + rest).decode().split() == WORDS


def test_the_output_has_the_format_of_its_extension(demo, saved, clip, tmp_path):
    source = saved(forms.by_hand(clip))
    run_file(demo, source, output_dir=tmp_path / "out", formats=",".join(KINDS))
    exact = soundfile.read(tmp_path / "out/in.wav", dtype="float32")[0]
    for kind, names in {
        "flac": ("flac", "flac"),
        "mp3": ("mp3", "mp3float"),
        "ogg": ("ogg", "opus"),
        "opus": ("ogg", "opus"),
        "m4a": ("mov", "aac"),
        "aac": ("aac", "aac"),
    }.items():
        with av.open(tmp_path / f"out/in.{kind}") as file:
            codec = file.streams.audio[0].codec_context.name
            assert (file.format.name.split(",")[0], codec) == names
        pcm = load_audio(tmp_path / f"out/in.{kind}")[1024 * (kind == "aac") :]
        assert oracle.snr(exact, pcm[: len(exact)]) > (100 if kind == "flac" else 10)
    run_file(demo, source, tmp_path / "OUT.MP3")
    assert soundfile.info(tmp_path / "OUT.MP3").format == "MP3"


def test_an_extension_that_cannot_be_written(program, demo, wav, tmp_path):
    result = program(demo, wav, tmp_path / "out.wma", tmp_path / "out.json")
    assert_clean_failure(result, "cannot write", ".wma", "wav")
    assert not list(tmp_path.iterdir())
