# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Synthetic speech: takes of single digits, and recordings composed from them."""

import io
import itertools
import subprocess
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 24000
FRAME = 1920

FRENCH = [
    "zéro",
    "un",
    "deux",
    "trois",
    "quatre",
    "cinq",
    "six",
    "sept",
    "huit",
    "neuf",
]
ENGLISH = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
]

# Voice, words a minute, pitch.
Setting = tuple[str, int, int]
# One speaker's ten digits, in order.
Takes = list[np.ndarray]

TRAINING_SETTINGS: list[Setting] = list(
    itertools.product(
        ["fr", "fr+m2", "fr+m3", "fr+m7", "fr+f1", "fr+f4"],
        [130, 145, 160, 175, 190],
        [30, 40, 50, 60, 70],
    )
)
HELD_OUT_SETTINGS: list[Setting] = [
    ("fr", 152, 45),
    ("fr", 182, 64),
    ("fr+m3", 138, 36),
    ("fr+f1", 167, 55),
]
CODEC_SETTING: Setting = ("en-us", 160, 50)
# The model's voice is slower and higher: Whisper hears the other's "nine" as "I'm".
OUTPUT_SETTING: Setting = ("en-us", 145, 70)


@dataclass(frozen=True)
class Word:
    """A digit and the samples it occupies in a recording."""

    digit: int
    start: int
    end: int


def synthesize(text: str, setting: Setting) -> np.ndarray:
    """Returns `text` without the silence around it, at a peak of 0.7."""
    voice, speed, pitch = setting
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch)]
    wav = subprocess.run([*command, text], check=True, capture_output=True).stdout
    audio, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    audio = soxr.resample(audio, rate, SAMPLE_RATE)
    audio *= 0.7 / np.abs(audio).max()
    loud = np.flatnonzero(np.abs(audio) > 0.007)
    return audio[loud[0] : loud[-1] + 1]


def record(words: list[str], setting: Setting) -> Takes:
    return [synthesize(word, setting) for word in words]


def _pause(rng: np.random.Generator) -> int:
    seconds = rng.uniform(0.15, 0.7) if rng.random() < 0.85 else rng.uniform(0.7, 4.0)
    return int(seconds * SAMPLE_RATE)


def compose(
    speakers: list[Takes], samples: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[Word]]:
    """Fills `samples` with random digits, pauses, speakers and gains."""
    audio = np.zeros(samples, np.float32)
    words: list[Word] = []
    start = int(rng.choice([0, int(rng.integers(SAMPLE_RATE // 4)), _pause(rng)]))
    while True:
        digit = int(rng.integers(10))
        take = speakers[rng.integers(len(speakers))][digit]
        end = start + len(take)
        if end > samples:
            return audio, words
        audio[start:end] = take * np.exp(rng.uniform(np.log(0.2), np.log(1.3)))
        words.append(Word(digit, start, end))
        # Any faster and the English would fall further and further behind.
        start = max(end + _pause(rng), start + 7 * FRAME)


def degrade(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sometimes adds noise, and sometimes passes the audio through 16 kHz."""
    if rng.random() < 0.4:
        level = 10 ** rng.uniform(-4.0, -2.1)
        audio = audio + level * rng.standard_normal(len(audio), np.float32)
    if rng.random() < 0.3:
        narrow = soxr.resample(np.pad(audio, (0, 3)), SAMPLE_RATE, 16000)
        audio = soxr.resample(narrow, 16000, SAMPLE_RATE)[: len(audio)]
    return audio.astype(np.float32)
