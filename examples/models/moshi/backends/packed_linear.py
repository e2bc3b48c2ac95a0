# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The runner's linear operator, and the module that calls it."""

from typing import Any

import torch
from torch import Tensor, nn

from ..programs.layers import role_of
from .packing import STRIP, Packed, pack_floats, pack_integers
from .transforms import define_operator

# runner/kernels/linear.h describes the arguments.
define_operator(
    "linear",
    "Tensor x, Tensor weights, Tensor? bias, Tensor? past, Tensor? residual, "
    "Tensor? norm_weight, Tensor? norm_bias, float eps, int outputs, int bits, "
    "int group, float gain, bool elu, str activation, str name",
    lambda x, *rest: x.new_empty(*x.shape[:2], rest[7]),
)


class PackedLinear(nn.Module):
    """A linear layer, with the steps before and after it that the kernel can do.

    It holds torchao's integers if the layer has them, and else floats of `float_bits`.
    With "swiglu", the layer's first half is the gate.
    """

    weights: Tensor

    def __init__(
        self,
        source: nn.Linear,
        float_bits: int,
        norm: nn.Module | None = None,
        activation: str = "none",
    ) -> None:
        super().__init__()
        halves = 2 if activation == "swiglu" else 1
        self.outputs = source.out_features // halves
        packed = _pack(source.weight, float_bits, halves)
        self.register_buffer("weights", packed.strips.flatten())
        self.layout = (packed.bits, packed.group, packed.gain)
        self.name = role_of(source).name
        self.bias, self.activation = source.bias, activation
        self.norm_weight = getattr(norm, "weight", None)
        self.norm_bias = getattr(norm, "bias", None)
        self.eps = getattr(norm, "eps", 0.0)

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        past: Tensor | None = None,
        elu: bool = False,
    ) -> Tensor:
        return torch.ops.moshi.linear(
            *(x, self.weights, self.bias, past, residual),
            *(self.norm_weight, self.norm_bias, self.eps, self.outputs),
            *(*self.layout, elu, self.activation, self.name),
        )


def _pack(weight: Any, float_bits: int, halves: int) -> Packed:
    def interleaved(rows: Tensor) -> Tensor:
        """So that a strip of the gate is followed by the strip that it gates."""
        if halves == 1:
            return rows
        rows = rows.unflatten(0, (halves, -1))
        rows = nn.functional.pad(rows, (0, 0, 0, -rows.shape[1] % STRIP))
        return rows.unflatten(1, (-1, STRIP)).transpose(0, 1).flatten(0, 2)

    if not hasattr(weight, "qdata"):
        return pack_floats(interleaved(weight.detach()), float_bits)
    bits = int(str(weight.target_dtype).removeprefix("torch.int"))
    scales = weight.scale.view(len(weight), -1).float()
    return pack_integers(interleaved(weight.qdata), interleaved(scales), bits)
