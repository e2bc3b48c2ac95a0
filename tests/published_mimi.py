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

from . import oracle, speech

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


def test_verify_passes(bundle):
    report = verify(bundle, NAME)
    assert report["passed"] and len(report["code_agreement"]) == 32
