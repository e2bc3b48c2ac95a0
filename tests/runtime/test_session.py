# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The Python API: what must not change the output, and misuse."""

import numpy as np
import pytest

from examples.models.moshi import (
    Live,
    Model,
    MoshiError,
    Output,
    Session,
    bundle_info,
    export,
    load_audio,
)
from examples.models.moshi.common.source import EMBEDDED

from ..support.comparing import same


@pytest.fixture(scope="module")
def sampled(hibiki_bundle, pcm):
    with Session(hibiki_bundle, seed=7) as session:
        return Output.join(session.stream([pcm]))


def test_a_seed_repeats_a_run_and_another_seed_does_not(
    hibiki_bundle, pcm, sampled, all_cores, no_model_left_open
):
    for seed, threads in ((7, 1), (7, 2), (8, 2)):
        with Session(hibiki_bundle, seed=seed, threads=threads) as session:
            assert (session.run(pcm).frames == sampled.frames) == (seed == 7)


@pytest.mark.parametrize("size", [1, 441, 1919, 1921])
def test_chunk_size_changes_nothing(hibiki_bundle, pcm, sampled, size):
    chunks = (pcm[start : start + size] for start in range(0, len(pcm), size))
    with Session(hibiki_bundle, seed=7) as session:
        assert same(Output.join(session.stream(chunks)), sampled)


@pytest.mark.parametrize("finished", [False, True])
def test_reset_equals_a_fresh_session(hibiki_bundle, pcm, sampled, finished):
    with Session(hibiki_bundle, seed=7) as session:
        session.push(pcm[::-1][:50_000])
        if finished:
            session.finish()
        assert Output.join(session.pull()).frames
        session.reset()
        assert session.stats().frames == 0
        assert same(Output.join(session.stream([pcm])), sampled)
        assert sampled.words


def test_top_k_of_one_is_greedy(hibiki_bundle, pcm):
    with (
        Session(hibiki_bundle, top_k=1) as one,
        Session(hibiki_bundle, temperature=0) as greedy,
    ):
        assert same(one.run(pcm), greedy.run(pcm))


def test_nan_and_infinity_count_as_silence(hibiki_bundle, pcm):
    spoilt, silenced = pcm.copy(), pcm.copy()
    spoilt[9000:9003], silenced[9000:9003] = (np.nan, np.inf, -np.inf), 0
    with Session(hibiki_bundle) as session:
        assert same(session.run(spoilt), session.run(silenced))
        assert np.isfinite(session.run(np.full(9600, 3e38, np.float32)).audio).all()


def test_no_input_gives_no_output(hibiki_bundle):
    with Session(hibiki_bundle) as session:
        assert same(session.run(np.zeros(0)), Output())


def test_statistics_cover_every_stage(moshi_bundle, pcm):
    with Session(moshi_bundle) as session:
        output, stats = session.run(pcm), session.stats()
    assert stats.frames == len(output.input_codes) and not stats.tail_capped
    stages = [stats.mean_ms[s] for s in ("encode", "temporal", "depth", "decode")]
    assert (
        min(stages) > 0
        and sum(stages) <= stats.mean_ms["total"] <= stats.worst_frame_ms
    )


def test_misuse_is_named(hibiki_bundle):
    for name in ("temperature", "top_k", "seed", "max_tail", "threads"):
        with pytest.raises(MoshiError, match=f"`{name}` must be"):
            Session(hibiki_bundle, **{name: -1})
    with Session(hibiki_bundle) as session:
        for audio in (np.zeros((2, 100)), np.zeros(100, np.int16)):
            with pytest.raises(MoshiError, match="mono float"):
                session.push(audio)
        with pytest.raises(MoshiError, match="1920 values"):
            session.encode(np.zeros(5))
        session.finish()
        with pytest.raises(MoshiError, match="input has ended"):
            session.push(np.zeros(5))
    with pytest.raises(MoshiError, match="closed"):
        session.reset()


def test_an_argument_of_the_wrong_type_is_named(demo, tmp_path):
    with Session(demo, seed=np.int64(1), temperature=np.float32(0), top_k=True) as s:
        for name, attempt in (
            ("seed", lambda: Session(demo, seed=1.5)),
            ("seed", lambda: s.reset(seed="1")),
            ("top_k", lambda: Session(demo, top_k="5")),
            ("temperature", lambda: Session(demo, temperature="0")),
            ("bundle", lambda: Session(None)),
            ("threads", lambda: Model(demo, threads=2.0)),
            ("text", lambda: s.push_text(b"a")),
            ("seconds", lambda: s.push_break("1s")),
            ("names", lambda: s.set_voice(["a.wav"])),
            ("audio", lambda: s.push([[0.0], []])),
            ("codes", lambda: s.decode([0.5, 1, 2, 3])),
            ("tokens", lambda: s.push_word("word")),
            ("jitter_ms", lambda: Live(s, jitter_ms="80")),
            ("context", lambda: bundle_info(demo, "9")),
            ("sample_rate", lambda: load_audio(EMBEDDED / "clip.wav", "24k")),
            ("context", lambda: export("demo", tmp_path / "b", context="9")),
        ):
            with pytest.raises(MoshiError, match=f"^`?{name}`? must"):
                attempt()
