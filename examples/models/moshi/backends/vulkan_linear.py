# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Linear layers in the Vulkan delegate's own operators, cut to sizes that phones allow."""

from typing import Any

import torch
import torch.nn.functional as F
from executorch.backends.vulkan import op_registry, utils
from executorch.backends.vulkan.patterns.weight_packing_utils import (
    pack_4bit_weight_tensor,
)
from executorch.exir.dialects._ops import ops
from torch import Tensor, nn

MAX_BUFFER_BYTES = 2**27  # the least maxStorageBufferRange that Vulkan allows
_MAX_ROWS = 2**14  # a phone's widest texture, which is where 8-bit scales go
_TILE = 8  # rows that a shader computes at once

# Upstream makes these only after partitioning, and so lists all their inputs as floats.
for _op in (ops.edge.et_vk.linear_q4gsw, ops.edge.aten._weight_int8pack_mm):
    _features = op_registry.get_op_features(_op.default)
    _features.inputs_dtypes = utils.DtypeSetList(utils.ALL_T)


class _FourBits(nn.Module):
    weights: Tensor
    scales: Tensor

    def __init__(self, values: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.group = values.shape[1] // scales.shape[1]
        self.register_buffer("weights", pack_4bit_weight_tensor(values))
        self.register_buffer("scales", scales.T.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.et_vk.linear_q4gsw(x, self.weights, self.scales, self.group)


class _EightBits(nn.Module):
    weights: Tensor
    scales: Tensor

    def __init__(self, values: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", values)
        self.register_buffer("scales", scales.flatten())

    def forward(self, x: Tensor) -> Tensor:
        rows = x.view(-1, x.shape[-1])
        out = torch._weight_int8pack_mm(rows, self.weights, self.scales)
        return out.view(*x.shape[:-1], -1)


class _Floats(nn.Module):
    weights: Tensor

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", values)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weights)


class GpuLinear(nn.Module):
    """Stands in for a layer that holds floats, or torchao's integers."""

    def __init__(self, source: nn.Linear) -> None:
        super().__init__()
        self.outputs, self.bias = source.out_features, source.bias
        weight: Any = source.weight
        kind: type[nn.Module] = _Floats
        tensors = [weight.detach()]
        if hasattr(weight, "qdata"):
            kind = _FourBits if str(weight.target_dtype) == "torch.int4" else _EightBits
            tensors = [weight.qdata, weight.scale.view(self.outputs, -1).float()]
            tensors = [F.pad(t, (0, 0, 0, -self.outputs % _TILE)) for t in tensors]
        rows = min(_MAX_ROWS, MAX_BUFFER_BYTES // tensors[0][0].nbytes // _TILE * _TILE)
        self.pieces = nn.ModuleList(
            kind(*(part.clone() for part in parts))
            for parts in zip(*(t.split(rows) for t in tensors), strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        # The 4-bit shaders would compute only the first of a batch.
        rows = x if len(x) == 1 else x.view(-1, x.shape[-1])
        parts = [piece(rows) for piece in self.pieces]
        out = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        if out.shape[-1] > self.outputs:
            out = out[..., : self.outputs]
        out = out if rows is x else out.view(*x.shape[:-1], -1)
        return out if self.bias is None else out + self.bias
