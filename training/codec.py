# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A small Mimi and its training."""

import logging
from typing import Any

import numpy as np
import torch
from moshi.models import MimiModel, loaders
from torch import nn
from torch.nn import functional as F

from .optimizer import Optimizer
from .speech import FRAME, SAMPLE_RATE, Takes, Word, compose, degrade

logger = logging.getLogger(__name__)

CODEBOOKS = 4
CARDINALITY = 128
WIDTH = 64

FULL_SIZE: dict[str, Any] = loaders._mimi_config
CONFIG: dict[str, Any] = {
    "sample_rate": SAMPLE_RATE,
    "channels": 1,
    "frame_rate": SAMPLE_RATE / FRAME,
    "seanet": FULL_SIZE["seanet"] | {"dimension": WIDTH, "n_filters": 8},
    "quantizer": {
        "dimension": 32,
        "n_q": CODEBOOKS,
        "bins": CARDINALITY,
        "input_dimension": WIDTH,
        "output_dimension": WIDTH,
    },
    "transformer": FULL_SIZE["transformer"]
    | {
        "d_model": WIDTH,
        "num_heads": 4,
        "num_layers": 1,
        "context": 10,
        "dim_feedforward": 128,
        "input_dimension": WIDTH,
        "output_dimensions": [WIDTH],
    },
}

CLIP_FRAMES = 10
ENGLISH_CLIPS = 4
FRENCH_CLIPS = 10
# Only English is ever decoded in use, so most French clips skip the decoder.
DECODED_CLIPS = 6
# Labels are the ten French digits, the ten English ones, then silence.
SILENCE = 20
UNLABELLED = -100


def _labels(words: list[Word], frames: int, first_label: int) -> np.ndarray:
    labels = np.full(frames, SILENCE)
    for word in words:
        first, last = word.start // FRAME, word.end // FRAME
        # A word cannot be named from its first instants.
        labels[first : last + 1] = UNLABELLED
        labels[first + 1 : last + 1] = first_label + word.digit
    return labels


def _french_clip(
    speakers: list[Takes], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    frames = 3 * CLIP_FRAMES
    audio, words = compose(speakers, frames * FRAME, rng)
    onset = words[-1].start // FRAME if words else 0
    first = int(np.clip(onset - rng.integers(5), 0, frames - CLIP_FRAMES))
    last = first + CLIP_FRAMES
    clip = degrade(audio[first * FRAME : last * FRAME], rng)
    return clip, _labels(words, frames, 0)[first:last]


def _english_clip(
    takes: Takes, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    digit = int(rng.integers(10))
    take = takes[digit]
    start = FRAME * int(rng.integers(CLIP_FRAMES - len(take) // FRAME))
    word = Word(digit, start, start + len(take))
    audio = np.zeros(CLIP_FRAMES * FRAME, np.float32)
    audio[word.start : word.end] = take
    return audio, _labels([word], CLIP_FRAMES, 10)


def _spectral_loss(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    loss = torch.zeros(())
    for size in (256, 1024):
        window = torch.hann_window(size)
        ours, theirs = (
            torch.stft(
                x[:, 0], size, size // 4, window=window, return_complex=True
            ).abs()
            for x in (output, target)
        )
        loss = loss + (ours - theirs).norm() / theirs.norm()
        loss = loss + F.l1_loss((ours + 0.01).log(), (theirs + 0.01).log())
    return loss


def _initial_model() -> MimiModel:
    mimi = loaders.get_mimi(None, CONFIG, num_codebooks=CODEBOOKS)
    with torch.no_grad():
        # With the default initialisation the biases drown the signal.
        for module in [*mimi.encoder.modules(), *mimi.decoder.modules()]:
            if isinstance(module, (nn.Conv1d, nn.ConvTranspose1d)):
                module.weight *= 1.6
                if module.bias is not None:
                    module.bias.zero_()
        # At Mimi's layer scale of 0.01 the transformers would barely take part.
        for name, parameter in mimi.named_parameters():
            if "layer_scale" in name:
                parameter.fill_(0.1)
    return mimi


def train(
    french: list[Takes], english: Takes, steps: int, rng: np.random.Generator
) -> MimiModel:
    # MimiModel declares its parts too loosely for a type checker to follow.
    mimi: Any = _initial_model().train()
    # Stands in for Mimi's semantic distillation: the first codebook names the word.
    classifier = nn.Conv1d(WIDTH, SILENCE + 1, 1)
    optimizer = Optimizer(nn.ModuleList([mimi, classifier]), 2e-3, 0.01, steps)
    for step in range(steps):
        clips = [_english_clip(english, rng) for _ in range(ENGLISH_CLIPS)]
        clips += [_french_clip(french, rng) for _ in range(FRENCH_CLIPS)]
        audio = torch.from_numpy(np.stack([clip for clip, _ in clips]))[:, None]
        labels = torch.from_numpy(np.stack([label for _, label in clips]))

        latent = mimi.encode_to_latent(audio, quantize=False)
        semantic = mimi.quantizer.rvq_first(latent, mimi.frame_rate)
        acoustic = mimi.quantizer.rvq_rest(latent, mimi.frame_rate)
        quantized = (semantic.x + acoustic.x)[:DECODED_CLIPS]
        (hidden,) = mimi.decoder_transformer(mimi.upsample(quantized))

        spectral = _spectral_loss(mimi.decoder(hidden), audio[:DECODED_CLIPS])
        naming = F.cross_entropy(
            classifier(semantic.x), labels, ignore_index=UNLABELLED
        )
        commitment = semantic.penalty + acoustic.penalty
        optimizer.step(spectral + naming + commitment)
        if step % 100 == 0:
            logger.info(
                "codec %d: spectral %.3f, naming %.3f, commitment %.3f",
                step,
                spectral.item(),
                naming.item(),
                commitment.item(),
            )
    return mimi.eval()
