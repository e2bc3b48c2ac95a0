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

    def example_inputs(self) -> dict[str, Tensor]:
        keys = self.slots if self.in_model else self.slots + self.tokens
        inputs = {f"{self.name}_mask": torch.zeros(self.tokens, keys)}
        if self.max_period:
            for name in ("cos", "sin"):
                inputs[f"{self.name}_{name}"] = torch.zeros(self.tokens, self.head_dim)
        if self.in_model:
            inputs[f"{self.name}_slot"] = torch.zeros(self.tokens, dtype=torch.int32)
        if self.voice_slots:
            inputs["voice_mask"] = torch.zeros(1, self.voice_slots)
        return inputs

    def store(self, step: int, index: int, ring: Tensor, rows: Tensor) -> None:
        """Files a step's rows. Even rings hold keys, and odd ones values."""
        width = self.head_dim if index % 2 else 1
        rows = rows.reshape(-1, self.tokens, width)
        for token in range(self.tokens):
            slot = (step * self.tokens + token) % self.slots
            ring.view(-1, self.slots, width)[:, slot] = rows[:, token]
