# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Refuses a model too large to be meant, from its config alone. See docs/models.md.

A checkpoint's size bounds its weights, but a few digits in its config can ask for
terabytes of state.
"""

import math

from ..common.errors import MoshiError
from ..common.limits import MAX_DELAY, MAX_SIZE
from ..modules.config import Config, LMConfig, MimiConfig, TransformerConfig
from ..modules.seanet import decoder_layout, encoder_layout
from .shapes import Shapes, lm_shapes, mimi_shapes

MAX_WEIGHTS = 100 * 10**9  # Moshi 7B has 7.7 billion
MAX_CACHE = 16 * 10**9  # values; Moshi 7B keeps 0.8 billion
MAX_CODEC_STATE = 10**9  # values; Mimi keeps 4 million


def check_language_model(name: object, lm: LMConfig) -> None:
    _check(name, "weights", _weights(lm_shapes(lm)), MAX_WEIGHTS)
    cache = lm.batch * _cache(lm.temporal)
    _check(name, f"cached values at context {lm.temporal.context}", cache, MAX_CACHE)


def check_codec(name: object, mimi: MimiConfig) -> None:
    _check(name, "samples in a frame", mimi.frame_size, MAX_SIZE)
    _check(name, "weights in the codec", _weights(mimi_shapes(mimi)), MAX_WEIGHTS)
    state = 2 * _cache(mimi.transformer) + sum(
        conv.inputs * conv.kernel * conv.dilation
        for conv in encoder_layout(mimi) + decoder_layout(mimi)
    )
    _check(name, "values of state in the codec", state, MAX_CODEC_STATE)


def check_speech_delay(name: object, config: Config, mimi: MimiConfig) -> None:
    frames = int(config.delay_seconds * mimi.sample_rate / mimi.frame_size)
    _check(name, "frames of audio_delay", frames, MAX_DELAY)


def _weights(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def _cache(sizes: TransformerConfig) -> int:
    return 2 * sizes.num_layers * sizes.context * sizes.kv_heads * sizes.head_dim


def _check(name: object, what: str, count: int, limit: int) -> None:
    if count > limit:
        raise MoshiError(f"{name} would have {count:,} {what}; the limit is {limit:,}")
