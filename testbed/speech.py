# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""French utterances made of synthetic digits that the embedded model never trained on."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

RATE = 24000
ENGLISH = "zero one two three four five six seven eight nine".split()
_DATA = Path(__file__).parent / "data"


@cache
def _takes():
    pcm, _ = soundfile.read(_DATA / "digits.flac", dtype="float32")
    listed = json.loads((_DATA / "digits.json").read_text())
    return [(take["digit"], pcm[take["start"] : take["end"]]) for take in listed]


def utterance(digits, seed):
    """`digits` random words with pauses. Returns the samples and the English words."""
    random = np.random.default_rng(seed)

    def pause(shortest, longest):
        return np.zeros(int(RATE * random.uniform(shortest, longest)), np.float32)

    parts, words = [pause(0.1, 0.5)], []
    for _ in range(digits):
        digit, take = _takes()[random.integers(len(_takes()))]
        parts += [take * np.float32(random.uniform(0.5, 1)), pause(0.3, 0.6)]
        words.append(ENGLISH[digit])
    return np.concatenate(parts), words


def seconds(length, seed=0):
    return utterance(int(3 * length), seed)[0][: int(length * RATE)]
