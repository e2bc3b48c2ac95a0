# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Loads each program of a bundle, and names what flows between them.

The runner keeps one buffer for each name. A program reads its inputs from those buffers
and its outputs are copied back, so a name is all that it takes to chain two programs, to
carry state to the next frame, or to share a cache.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from . import weights
from .checkpoint import Checkpoint
from .mimi import MimiDecoder, MimiEncoder
from .plan import Component, ProgramSpec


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


def load_program(checkpoint: Checkpoint, spec: ProgramSpec) -> Program:
    match spec.component:
        case "encoder":
            return _encoder(checkpoint)
        case "embedding":
            return _embedding(checkpoint)
        case "temporal":
            return _temporal(checkpoint, spec.span)
        case "depth":
            return _depth(checkpoint, spec.span.start)
        case "decoder":
            return _decoder(checkpoint)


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
