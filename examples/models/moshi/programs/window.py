# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What a static-shape attention leaves to its caller: angles, a mask and a ring.

runner/core/window.cpp does this job in a bundle. Here it gives the example inputs, and
rebuilds the rings for calibration.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Window:
    """The manifest holds these fields, and runner/bundle/manifest.h describes them."""

    name: str
    size: int
    tokens: int
    head_dim: int
    max_period: float
    rings: str  # "inputs" or "state"
    masked: float
    voice_slots: int = 0

    @property
    def in_model(self) -> bool:
        return self.rings == "state"

    @property
    def slots(self) -> int:
        """A ring that is an input lacks the step's own tokens, which follow it."""
        return self.size if self.in_model else max(self.size - self.tokens, 1)

    def inputs(self, step: int, voice_length: int = 0) -> dict[str, Tensor]:
        queries = step * self.tokens + torch.arange(self.tokens)
        newest = queries[-1] if self.in_model else queries[0] - 1
        keys = newest - (newest - torch.arange(self.slots)) % self.slots
        if not self.in_model:
            keys = torch.cat([keys, queries])
        # All of a step's tokens are written before any attends, as in Kyutai's code.
        seen = (keys >= 0) & (keys > queries[-1] - self.size)
        seen = seen & (keys <= queries[:, None])
        inputs = {"mask": torch.where(seen, 0.0, self.masked)}
        if self.max_period:
            pairs = self.head_dim // 2
            rates = self.max_period ** -(torch.arange(pairs).double() / pairs)
            angles = queries[:, None] * rates
            inputs["cos"] = torch.cat([angles.cos(), angles.cos()], 1).float()
            inputs["sin"] = torch.cat([-angles.sin(), angles.sin()], 1).float()
        if self.in_model:
            inputs["slot"] = (queries % self.slots).int()
        inputs = {f"{self.name}_{name}": value for name, value in inputs.items()}
        if self.voice_slots:
            seen = torch.arange(self.voice_slots)[None] < voice_length
            inputs["voice_mask"] = torch.where(seen, 0.0, self.masked)
        return inputs

    def store(self, step: int, index: int, ring: Tensor, rows: Tensor) -> None:
        """Files a step's rows. Even rings hold keys, and odd ones values."""
        width = self.head_dim if index % 2 else 1
        rows = rows.reshape(-1, self.tokens, width)
        for token in range(self.tokens):
            slot = (step * self.tokens + token) % self.slots
            ring.view(-1, self.slots, width)[:, slot] = rows[:, token]
