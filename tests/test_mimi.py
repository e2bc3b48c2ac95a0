# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The codec at its true size, against Kyutai's in streaming mode."""

import numpy as np
import pytest
import torch

from examples.models.moshi import Session, export
from examples.models.moshi.checkpoint import mimi_weights
from examples.models.moshi.checkpoint.reader import open_model
from testbed import oracle, published, seeded, speech

# The true codec, with the least language model that reads and writes 8 codebooks.
CONFIG = {
    **published.HIBIKI_1B,
    "dim": 32,
    "num_heads": 2,
    "num_layers": 1,
    "text_card": 300,
    "depformer_dim": 32,
    "depformer_num_heads": 2,
    "depformer_num_layers": 1,
}


@pytest.fixture(scope="module")
def checkpoint(work):
    return seeded.write_checkpoint(work / "true-mimi", CONFIG)


@pytest.fixture(scope="module")
def session(checkpoint, work):
    options = {"quantize": "none", "codec_only": True, "codebooks": 8}
    with Session(export(checkpoint, work / "true-mimi-bundle", **options)) as opened:
        yield opened


@torch.no_grad()
def reference_round_trip(checkpoint, frames, codebooks):
    mimi = oracle.checkpoint_info(checkpoint).get_mimi()
    mimi.set_num_codebooks(codebooks)
    with mimi.streaming(1):
        codes = [mimi.encode(torch.from_numpy(frame)[None, None]) for frame in frames]
        audio = [mimi.decode(frame) for frame in codes]
    return torch.cat(codes)[..., 0].numpy(), torch.cat(audio)[:, 0].numpy()


@pytest.fixture(scope="module")
def clip(checkpoint):
    """24 s, where the transformers' rings hold 10."""
    frames = speech.seconds(24).reshape(-1, oracle.FRAME)
    return frames, *reference_round_trip(checkpoint, frames, 8)


def test_codes_and_audio_match_past_the_ring(session, clip):
    frames, codes, audio = clip
    assert min(len(set(codebook)) for codebook in codes.T) > 20
    session.reset()
    ours = np.array([session.encode(frame) for frame in frames])
    decoded = np.array([session.decode(frame) for frame in codes])
    assert (ours == codes).mean() >= 0.99
    assert oracle.snr(audio, decoded) > 60
    assert oracle.snr(audio[-25:], decoded[-25:]) > 60


def test_control_a_codec_that_missed_the_start_differs(session, clip):
    frames, codes, audio = (part[100:125] for part in clip)
    session.reset()
    assert (
        np.array([session.encode(frame) for frame in frames]) == codes
    ).mean() < 0.99
    assert oracle.snr(audio, np.array([session.decode(frame) for frame in codes])) < 60


@pytest.mark.parametrize("codebooks", [1, 2, 32])
def test_eager_modules_match_for_any_number_of_codebooks(checkpoint, codebooks):
    frames = speech.seconds(1.6).reshape(-1, oracle.FRAME)
    codes, audio = reference_round_trip(checkpoint, frames, codebooks)
    opened = open_model(checkpoint)
    arguments = (opened.mimi_tensors, opened.mimi_config, codebooks)

    def stream(module, inputs):
        history, outputs = module.empty_history(), []
        for step, x in enumerate(torch.from_numpy(inputs)):
            output, history = module(x, torch.tensor([step]), history)
            outputs.append(output.flatten().numpy())
        return np.array(outputs)

    ours = stream(mimi_weights.load_encoder(*arguments), frames[:, None, :, None])
    assert (ours == codes).mean() >= 0.99
    assert (
        oracle.snr(audio, stream(mimi_weights.load_decoder(*arguments), codes[:, None]))
        > 80
    )
