# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Which programs a bundle has, and which of them each stage of a frame runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from ..checkpoint.reader import Codec
from ..common.errors import MoshiError, keyword
from ..modules.config import LMConfig

Component = Literal[
    "encoder",
    "voice",
    "embedding",
    "temporal",
    "depth",  # a whole step
    "depth_embedding",
    "depth_set",  # the weights that several steps share, stored and packed once
    "depth_head",
    "decoder",
]

# A worker holds one program at a time, so this bounds export's memory for any model.
MAX_SHARD_WEIGHTS = 210_000_000


@dataclass(frozen=True)
class ProgramSpec:
    name: str
    component: Component
    stages: tuple[str, ...]
    span: range = range(0)  # temporal layers, or a depth step


def plan_programs(
    codec: Codec,
    config: LMConfig | None,
    split_depth: bool = False,
    shards: int | None = None,
) -> list[ProgramSpec]:
    """Each stage's programs are in the order in which it runs them.

    `split_depth` keeps the tables and heads out of every depth transformer.
    """
    specs = [ProgramSpec("encoder", "encoder", ("encode",))] * (
        codec.input_codebooks > 0
    )
    if config:
        specs += [ProgramSpec("voice", "voice", ("voice",))] * bool(config.voice)
        specs.append(ProgramSpec("embedding", "embedding", ("temporal",)))
        for i, layers in enumerate(_shards(config, shards)):
            specs.append(
                ProgramSpec(f"temporal_{i}", "temporal", ("temporal",), layers)
            )
        specs += _depth_programs(
            config.schedule[: config.output_codebooks], split_depth
        )
    return specs + [ProgramSpec("decoder", "decoder", ("decode",))] * (
        codec.output_codebooks > 0
    )


def _depth_programs(schedule: tuple[int, ...], split: bool) -> Iterator[ProgramSpec]:
    def one_step(component: Component, step: int) -> ProgramSpec:
        return ProgramSpec(
            f"{component}_{step}", component, (f"depth_{step}",), range(step, step + 1)
        )

    for weight_set in dict.fromkeys(schedule):
        steps = [step for step, used in enumerate(schedule) if used == weight_set]
        if len(steps) == 1 and not split:
            yield one_step("depth", steps[0])
            continue
        yield from (one_step("depth_embedding", step) for step in steps)
        stages = tuple(f"depth_{step}" for step in steps)
        yield ProgramSpec(
            f"depth_set_{weight_set}",
            "depth_set",
            stages,
            range(steps[0], steps[0] + 1),
        )
        yield from (one_step("depth_head", step) for step in steps)


def _shards(config: LMConfig, count: int | None) -> list[range]:
    sizes = config.temporal
    matrices = 6 if config.voice else 4
    layer_weights = sizes.dim * (matrices * sizes.dim + 3 * sizes.hidden_dim)
    if count and count > sizes.num_layers:
        raise MoshiError(
            f"{keyword('shards')} must be at most the {sizes.num_layers} layers, not {count}"
        )
    count = count or math.ceil(
        sizes.num_layers / max(1, MAX_SHARD_WEIGHTS // layer_weights)
    )
    edges = [sizes.num_layers * i // count for i in range(count + 1)]
    return [range(*pair) for pair in pairwise(edges)]
