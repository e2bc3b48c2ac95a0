# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Fits the codec's decoder to the English codes that the language model will emit."""

import logging

import numpy as np
import torch
from moshi.models import MimiModel
from torch import nn
from torch.nn import functional as F

from .corpus import WORD_FRAMES, Voice
from .optimizer import Optimizer
from .speech import FRAME, SAMPLE_RATE, Takes

logger = logging.getLogger(__name__)

BATCH = 2
WORDS = 2
SILENT_FRAMES = 3
# STFT size and number of mel bands.
RESOLUTIONS = {128: 16, 512: 64, 1024: 100}


def _mel_filters(size: int, bands: int) -> torch.Tensor:
    mels = torch.log1p(torch.linspace(0, SAMPLE_RATE / 2, size // 2 + 1) / 700)
    position = mels / mels[-1] * (bands - 1)
    return (1 - (position - torch.arange(bands)[:, None]).abs()).clamp(min=0)


def _loss(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    loss = torch.zeros(())
    for size, bands in RESOLUTIONS.items():
        window, filters = torch.hann_window(size), _mel_filters(size, bands)
        ours, theirs = (
            torch.stft(x, size, size // 4, window=window, return_complex=True).abs()
            for x in (output, target)
        )
        loss = loss + (ours - theirs).norm() / theirs.norm()
        ours, theirs = ((filters @ x + 0.02).log() for x in (ours, theirs))
        loss = loss + F.l1_loss(ours, theirs)
    return loss


def _example(
    voice: Voice, english: Takes, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    parts = [(voice.silence, np.zeros(FRAME, np.float32))] * SILENT_FRAMES
    for digit in rng.integers(10, size=WORDS):
        take = english[digit]
        audio = np.pad(take, (0, WORD_FRAMES * FRAME - len(take)))
        parts.insert(rng.integers(len(parts) + 1), (voice.words[digit], audio))
    return np.hstack([c for c, _ in parts]), np.hstack([a for _, a in parts])


def tune(
    mimi: MimiModel, voice: Voice, english: Takes, steps: int, rng: np.random.Generator
) -> None:
    """Leaves the encoder and the codebooks, and so every code, as they are."""
    assert mimi.decoder_transformer is not None
    decoder = nn.ModuleList([mimi.upsample, mimi.decoder_transformer, mimi.decoder])
    optimizer = Optimizer(decoder, 2e-3, 0.01, steps)
    for step in range(steps):
        examples = [_example(voice, english, rng) for _ in range(BATCH)]
        codes, audio = (
            torch.from_numpy(np.stack(x)) for x in zip(*examples, strict=True)
        )
        loss = _loss(mimi.decode(codes)[:, 0], audio)
        optimizer.step(loss)
        if step % 100 == 0:
            logger.info("decoder %d: spectral %.3f", step, loss.item())
