# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Token sequences that pair French input with its English translation."""

from dataclasses import dataclass

import numpy as np
import torch
from moshi.models import MimiModel

from . import tokenizer
from .codec import CARDINALITY, CODEBOOKS
from .speech import FRAME, Takes, Word, compose, degrade

# Four times the model's context, so that most steps cannot see the start.
FRAMES = 96
WORD_FRAMES = 7
# Frames from a French word's start to its translation's. The spread teaches the
# model to carry on when it has spoken a frame early or late.
LAGS = {7: 0.05, 8: 0.8, 9: 0.1, 10: 0.05}
# The end token repeats, in case sampling misses the first.
EOS_FRAMES = 8
CORRUPTED_CODES = 0.04
# Kyutai's model embeds this token as zero and leaves it out of the loss mask.
NO_TOKEN = -1


@dataclass(frozen=True)
class Source:
    """Encoded French. `end` is the end-of-input frame, if the input ends."""

    codes: np.ndarray
    words: list[Word]
    end: int | None


@dataclass(frozen=True)
class Voice:
    """The codes of each English digit, and of one frame of silence."""

    words: list[np.ndarray]
    silence: np.ndarray


@torch.no_grad()
def _encode(mimi: MimiModel, audio: np.ndarray) -> np.ndarray:
    return mimi.encode(torch.from_numpy(audio)[None, None])[0].numpy()


def encode_voice(mimi: MimiModel, english: Takes) -> Voice:
    lead = 12
    words = []
    for take in english:
        audio = np.pad(take, (lead * FRAME, WORD_FRAMES * FRAME - len(take)))
        words.append(_encode(mimi, audio)[:, lead:])
    return Voice(words, _encode(mimi, np.zeros(lead * FRAME, np.float32))[:, -1:])


def encode_source(
    mimi: MimiModel, speakers: list[Takes], rng: np.random.Generator
) -> Source:
    ends = rng.random() < 0.6
    frames = FRAMES
    if ends:
        shortest = 1 if rng.random() < 0.25 else FRAMES // 2
        frames = int(rng.integers(shortest, FRAMES - 12))
    audio, words = compose(speakers, frames * FRAME, rng)
    if rng.random() < 0.04:
        audio, words = np.zeros_like(audio), []
    if ends and words and rng.random() < 0.4:
        # Input that stops with its last word, or just short of that word's end.
        frames = min(frames, words[-1].end // FRAME + int(rng.integers(3)))
    audio = degrade(audio[: frames * FRAME], rng)
    codes = _encode(mimi, np.pad(audio, (0, (FRAMES - frames) * FRAME)))
    if not ends:
        return Source(codes, words, None)
    # As in inference, the marker is inserted after the encoder.
    return Source(np.insert(codes, frames, CARDINALITY, 1)[:, :FRAMES], words, frames)


def sequence(source: Source, voice: Voice, rng: np.random.Generator) -> np.ndarray:
    """Returns rows of text, English codes and French codes, without delays."""
    # Spare frames take the words that run past the end.
    target = np.full((1 + CODEBOOKS, 2 * FRAMES), tokenizer.PAD)
    target[1:] = voice.silence
    free = 0
    for word in source.words:
        lag = int(rng.choice(list(LAGS), p=list(LAGS.values())))
        start = max(word.start // FRAME + lag, free)
        free = start + WORD_FRAMES
        target[0, start] = tokenizer.token(word.digit)
        target[1:, start:free] = voice.words[word.digit]
    if source.end is not None:
        eos = max(free + 1, source.end + 4)
        target[0, eos:] = tokenizer.EOS
        target[:, eos + EOS_FRAMES :] = NO_TOKEN

    # Wrong codes here and there keep the model from learning the corpus by heart.
    shape = source.codes.shape
    corrupt = (rng.random(shape) < CORRUPTED_CODES) & (source.codes != CARDINALITY)
    french = np.where(corrupt, rng.integers(CARDINALITY, size=shape), source.codes)
    return np.concatenate([target[:, :FRAMES], french])
