# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Which programs a bundle has, and which of them each stage of a frame runs."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from .config import LMConfig

Component = Literal["encoder", "embedding", "temporal", "depth", "decoder"]

# A worker holds one program at a time, so this bounds export's memory for any model.
MAX_SHARD_WEIGHTS = 210_000_000


@dataclass(frozen=True)
class ProgramSpec:
    name: str
    component: Component
    stage: str
    span: range = range(0)  # temporal layers, or depth steps


def plan_programs(config: LMConfig) -> list[ProgramSpec]:
    """In the order in which a frame runs them."""
    return [
        ProgramSpec("encoder", "encoder", "encode"),
        ProgramSpec("embedding", "embedding", "temporal"),
        *(
            ProgramSpec(f"temporal_{i}", "temporal", "temporal", layers)
            for i, layers in enumerate(_shards(config))
        ),
        *(
            ProgramSpec(f"depth_{i}", "depth", f"depth_{i}", range(i, i + 1))
            for i in range(config.dep_q)
        ),
        ProgramSpec("decoder", "decoder", "decode"),
    ]


def _shards(config: LMConfig) -> list[range]:
    sizes = config.temporal
    layer_weights = sizes.dim * (4 * sizes.dim + 3 * sizes.hidden_dim)
    count = math.ceil(sizes.num_layers / max(1, MAX_SHARD_WEIGHTS // layer_weights))
    edges = [sizes.num_layers * i // count for i in range(count + 1)]
    return [range(*pair) for pair in pairwise(edges)]
