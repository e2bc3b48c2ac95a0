# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's published Mimi. `.ci/mimi` runs this, because it downloads 385 MB."""

import numpy as np
import pytest
import torch
from transformers import MimiModel

from examples.models.moshi import Session, export
from examples.models.moshi.pipeline.verify import verify
from testbed import oracle, speech

NAME = "kyutai/mimi"


@pytest.fixture(scope="module")
def bundle(work):
    return export(NAME, work / "published-mimi", quantize="none")


def test_it_gives_the_codes_and_audio_of_transformers(bundle):
    """Within the window, past which transformers and Kyutai's streaming code differ."""
    pcm = speech.seconds(4)
    theirs = MimiModel.from_pretrained(NAME).requires_grad_(False)
    codes = theirs.encode(torch.from_numpy(pcm)[None, None]).audio_codes
    audio = theirs.decode(codes).audio_values.flatten().numpy()
    frames = codes[0].T.numpy()
    with Session(bundle) as session:
        assert (session.run(pcm).input_codes == frames).mean() >= 0.99
        session.reset()
        assert oracle.snr(audio, np.concatenate([*map(session.decode, frames)])) > 60
        # The control: a decoder that was not reset.
        assert oracle.snr(audio, np.concatenate([*map(session.decode, frames)])) < 60


def test_the_default_preset_keeps_the_codes_and_does_not_hiss(bundle, work):
    halved = export(NAME, work / "published-mimi-default")
    pcm = np.concatenate([speech.seconds(20), np.zeros(2 * speech.RATE, np.float32)])
    with Session(bundle) as exact, Session(halved) as session:
        frames, codes = (
            np.array([*map(s.encode, pcm.reshape(-1, oracle.FRAME))])
            for s in (exact, session)
        )
        assert (codes == frames)[:, :8].mean() >= 0.98
        theirs, ours = (
            np.concatenate([*map(s.decode, frames)]) for s in (exact, session)
        )
    assert 60 < oracle.snr(theirs, ours) < 90
    assert 20 * np.log10(ours[-speech.RATE :].std()) < -90
    assert verify(halved, NAME)["passed"]


def test_verify_passes(bundle):
    report = verify(bundle, NAME)
    assert report["passed"] and len(report["code_agreement"]) == 32
