# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Cuts a model into the programs of a bundle, and names what flows between them.

The runner keeps one buffer for each name. A program reads its inputs from those buffers
and its outputs are copied back, so a name is all that it takes to chain two programs, to
carry state to the next frame, or to share a cache.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from . import weights
from .checkpoint import Checkpoint
from .mimi import MimiDecoder, MimiEncoder

Component = Literal["encoder", "embedding", "temporal", "depth", "decoder"]

# Export holds one program at a time, so this bounds its memory for any model.
MAX_SHARD_WEIGHTS = 220_000_000


@dataclass
class Program:
    """Called as `module(*inputs, history, caches)`, each list only if it has any."""

    module: nn.Module
    component: Component
    inputs: dict[str, Tensor]
    outputs: list[str]
    cache_name: str = ""  # programs with the same one share their caches
    history: dict[str, Tensor] = field(default_factory=dict)  # returned, updated
    caches: dict[str, Tensor] = field(default_factory=dict)  # updated in place

    def arguments(self) -> tuple[Tensor | list[Tensor], ...]:
        lists = [list(group.values()) for group in (self.history, self.caches) if group]
        return (*self.inputs.values(), *lists)

    def buffers(self) -> dict[str, Tensor]:
        return self.inputs | self.history | self.caches


@dataclass(frozen=True)
class Plan:
    """How to load each program, and which of them each stage of a frame runs."""

    loaders: dict[str, Callable[[], Program]]
    stages: dict[str, list[str]]


def plan_programs(checkpoint: Checkpoint) -> Plan:
    config = checkpoint.config.lm
    shards = _shards(checkpoint)
    loaders: dict[str, Callable[[], Program]] = {
        "encoder": partial(_encoder, checkpoint),
        "embedding": partial(_embedding, checkpoint),
    }
    stages = {"encode": ["encoder"], "temporal": ["embedding"]}
    for index, layers in enumerate(shards):
        loaders[f"temporal_{index}"] = partial(_temporal, checkpoint, layers)
        stages["temporal"].append(f"temporal_{index}")
    for step in range(config.dep_q):
        loaders[f"depth_{step}"] = partial(_depth, checkpoint, step)
        stages[f"depth_{step}"] = [f"depth_{step}"]
    loaders["decoder"] = partial(_decoder, checkpoint)
    stages["decode"] = ["decoder"]
    return Plan(loaders, stages)


def _shards(checkpoint: Checkpoint) -> list[range]:
    config = checkpoint.config.lm.temporal
    layer_weights = config.dim * (4 * config.dim + 3 * config.hidden_dim)
    count = math.ceil(config.num_layers / max(1, MAX_SHARD_WEIGHTS // layer_weights))
    edges = [config.num_layers * i // count for i in range(count + 1)]
    return [range(*pair) for pair in zip(edges, edges[1:])]


def _integers(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64)


def _embedding(checkpoint: Checkpoint) -> Program:
    inputs = {"tokens": _integers(1, 1 + checkpoint.config.lm.n_q)}
    return Program(weights.load_embedding(checkpoint), "embedding", inputs, ["hidden"])


def _temporal(checkpoint: Checkpoint, layers: range) -> Program:
    module = weights.load_temporal(checkpoint, layers)
    hidden = torch.zeros(1, 1, checkpoint.config.lm.temporal.dim)
    return Program(
        module,
        "temporal",
        {"hidden": hidden, "temporal_step": _integers(1)},
        ["hidden", "text_logits"] if module.text_head else ["hidden"],
        cache_name=f"temporal_cache.{layers.start}",
    )


def _depth(checkpoint: Checkpoint, step: int) -> Program:
    inputs = {
        "hidden": torch.zeros(1, 1, checkpoint.config.lm.temporal.dim),
        "depth_token": _integers(1, 1),
        "depth_step": _integers(1),
    }
    module = weights.load_depth_step(checkpoint, step)
    return Program(module, "depth", inputs, ["audio_logits"], cache_name="depth_cache")


def _encoder(checkpoint: Checkpoint) -> Program:
    config, codebooks = checkpoint.mimi_config, checkpoint.config.lm.input_codebooks
    return _codec(
        weights.load_encoder(checkpoint.mimi_tensors, config, codebooks),
        "encoder",
        {"input_pcm": torch.zeros(1, config.frame_size, 1)},
        "input_codes",
    )


def _decoder(checkpoint: Checkpoint) -> Program:
    config, codebooks = checkpoint.mimi_config, checkpoint.config.lm.dep_q
    return _codec(
        weights.load_decoder(checkpoint.mimi_tensors, config, codebooks),
        "decoder",
        {"output_codes": _integers(1, codebooks)},
        "output_pcm",
    )


def _codec(
    module: MimiEncoder | MimiDecoder,
    side: Component,
    data: dict[str, Tensor],
    output: str,
) -> Program:
    history = {f"{side}_history.{i}": h for i, h in enumerate(module.empty_history())}
    return Program(
        module,
        side,
        data | {f"{side}_step": _integers(1)},
        [output, *history],
        cache_name=f"{side}_cache",
        history=history,
    )
