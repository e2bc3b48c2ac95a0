# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What quantizing needs to know of a linear layer, kept with it through any transform."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..model import DepthHead, TemporalTransformer

# As in runner/kernels/strip_kernels.h.
_BLOCK = np.dtype([("values", "i1", 32), ("scale", "<f4"), ("offset", "<i4")])
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Role:
    name: str = ""  # in the whole bundle
    head: bool = False  # it gives logits
    recording: Path | None = None  # of its inputs, as runner/core/trace.h describes


def role_of(linear: nn.Module) -> Role:
    return getattr(linear, "role", Role())


def assign_roles(module: nn.Module, program: str, recordings: Path | None) -> None:
    heads: list[nn.Module] = []
    for part in module.modules():
        if isinstance(part, TemporalTransformer):
            heads += part.heads.values()
        elif isinstance(part, DepthHead):
            heads.append(part.linear)
    for path, linear in module.named_modules():
        if isinstance(linear, nn.Linear):
            name = f"{program}.{path}"
            # Layers with one input run as one, under the first one's name.
            first = {"wk": "wq", "wv": "wq", "w3": "w1"}.get(name[-2:], name[-2:])
            file = recordings and recordings / f"{name[:-2]}{first}"
            file = file if file and file.exists() else None
            linear.role = Role(name, linear in heads, file)  # type: ignore[assignment]


def input_moments(recording: Path, width: int) -> tuple[Tensor, int]:
    """The sum of x x^T over the recorded inputs x, and how many there are."""
    blocks = -(-width // 32)
    moments, count = torch.zeros(width, width), 0
    with recording.open("rb") as file:
        while len(part := np.fromfile(file, _BLOCK, _ROWS_AT_ONCE * blocks)):
            values = torch.from_numpy(part["values"] * part["scale"][:, None])
            rows = values.reshape(-1, 32 * blocks)[:, :width]
            moments.addmm_(rows.T, rows)
            count += len(rows)
    return moments, count
