# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""AdamW with warm-up, linear decay and gradient clipping."""

import torch
from torch import nn

WARM_UP_STEPS = 50


class Optimizer:
    def __init__(self, model: nn.Module, rate: float, decay: float, steps: int) -> None:
        self.parameters = list(model.parameters())
        self.adam = torch.optim.AdamW(
            self.parameters, rate, betas=(0.9, 0.98), weight_decay=decay, fused=True
        )
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.adam,
            lambda step: min((step + 1) / WARM_UP_STEPS, 1.0, 2 * (1 - step / steps)),
        )

    def step(self, loss: torch.Tensor) -> None:
        self.adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.adam.step()
        self.schedule.step()
