# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Faults that other ports of these models have had, and that no other test rules out."""

from dataclasses import astuple
from itertools import islice

import numpy as np
import pytest
import torch

from examples.models.moshi import MoshiError, Output, Session, export
from examples.models.moshi.common.source import EMBEDDED

from . import oracle, seeded
from .conftest import call, edit_manifest
from .test_kernel import LEAST_SNR, Case, plain_attention


def test_the_default_preset_keeps_every_code_of_the_float_encoder(demo, pcm):
    speech = pcm[: 40 * oracle.FRAME]
    reference = oracle.run(EMBEDDED, speech, 0).input_codes
    noise = np.random.default_rng(0).normal(0, speech.std() / 100, len(speech))
    with Session(demo, max_tail=0) as session:
        assert session.run(speech).input_codes == reference
        # The control: an error of about an 8-bit layer's size changes them.
        assert session.run(speech + noise).input_codes != reference


@pytest.mark.parametrize("gain", [0, 1, 100])
def test_a_transcription_neither_stalls_nor_runs_on(family, pcm, gain):
    """A seeded model never stops talking, so the count is the runner's doing."""
    added = 1 + sum(family.stt.config["stt_config"].values())
    with Session(family.stt.bundle, temperature=2, top_k=0) as session:
        session.push(gain * pcm[: 10 * oracle.FRAME])
        list(session.pull())
        for frame in (gain * pcm[: 50 * oracle.FRAME]).reshape(50, -1):
            session.push(frame)
            assert len(Output.join(session.pull()).frames) == 1
        session.finish()
        rest = Output.join(session.pull()).frames
    assert 0 < len(rest) <= added / 0.08


def test_speech_ends_though_the_model_never_asks_for_a_word(family, tmp_path):
    def never_chosen(manifest):
        manifest["word_boundary"] = manifest["text_logits"] - 1

    words = 6 * ["bad"]
    mute = edit_manifest(family.tts_voices.bundle, tmp_path / "bundle", never_chosen)
    voice = seeded.write_voice(tmp_path / "a.safetensors", family.tts_voices.config, 0)
    with Session(mute, temperature=0) as session:
        session.set_voice(voice)
        said = Output.join(islice(session.stream([" ".join(words)]), 1000))
    assert [word.word for word in said.words] == words
    assert {round((word.end - word.start) / 0.08) for word in said.words} == {9}
    assert len(said.frames) < 100


@pytest.mark.parametrize("cache", ["fp32", "int8"])
def test_attention_is_as_accurate_over_3000_keys(sanitized, cache):
    case = Case(heads=1, kv_heads=1, head_dim=16, window=3000)
    generator = torch.Generator().manual_seed(0)
    qkv = 1.5 * torch.randn((3100, 1, 1, 3, 16), generator=generator)
    for isa in ("avx2", "dotprod", "scalar"):  # the first that this processor has
        command = (sanitized / "attention_driver", isa, cache, *astuple(case))
        result = call(*command, stdin=qkv.numpy().tobytes())
        if result.returncode != 77:
            break
    assert result.returncode == 0, result.stderr
    ours = np.frombuffer(result.stdout, np.float32).reshape(len(qkv), -1)
    full = plain_attention(case, qkv)[3000:]
    assert oracle.snr(full, ours[3000:]) > LEAST_SNR[cache]


@pytest.mark.parametrize(
    "option",
    [{"qlinear": "8da3w"}, {"qlinear_codec": "8da2w"}, {"qembedding": "2w"}],
    ids=str,
)
def test_no_flag_goes_below_4_bits(tmp_path, option):
    with pytest.raises(MoshiError, match="must be one of .*4w"):
        export("demo", tmp_path / "bundle", **option)
