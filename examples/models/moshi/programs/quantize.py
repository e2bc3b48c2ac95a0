# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""export_llama's quantize transforms, applied a few rows at a time.

Rows are quantized independently, so the result is the same as for the whole matrix.
But the search for scales makes dozens of passes over the weights, and blocks that fit
the processor's cache make it several times faster, with no large temporaries.
"""

from collections.abc import Mapping

import torch
from executorch.examples.models.llama.source_transformation.quantize import (
    get_quant_embedding_transform,
    get_quant_weight_transform,
)
from torch import Tensor, nn

from ..model import SummedEmbedding
from .schemes import MIN_GROUP_SIZE, SCHEMES, Scheme

_BLOCK_WEIGHTS = 1 << 20
_FEW_OUTPUTS = 8  # the end-of-turn head, and TTS's choice of a pad or a word


def quantize_linears(
    module: nn.Module,
    scheme: str,
    group_size: int,
    keep_float: Mapping[nn.Linear, str] | None = None,
    always_grouped: bool = False,
) -> list[str]:
    """Quantizes in place. Returns a note for each layer that got another scheme."""
    wanted = SCHEMES[scheme]
    if not wanted.quantized:
        return []
    notes = []
    for name, linear in module.named_modules():
        if not isinstance(linear, nn.Linear):
            continue
        reason = (keep_float or {}).get(linear)
        if linear.out_features < _FEW_OUTPUTS:
            reason = reason or "it is tiny, and each output counts"
        if reason:
            notes.append(f"{name} stays float: {reason}")
            continue
        used, group = wanted, group_size * (wanted.grouped or always_grouped)
        width = linear.in_features
        if group and width % group:
            finer = range(group, 0, -MIN_GROUP_SIZE)
            group = next((size for size in finer if width % size == 0), 0)
            used = wanted if group else SCHEMES[wanted.fallback or scheme]
            how = f"groups of {group}" if group else f"{used.name} by row"
            notes.append(
                f"{name} uses {how}: its width {width} is no multiple of {group_size}"
            )
        _quantize_linear(linear, used, group)
    return notes


def _quantize_linear(linear: nn.Linear, scheme: Scheme, group_size: int) -> None:
    # At 8 bits the search for better scales gains nothing.
    transform = get_quant_weight_transform(
        scheme.name, group_size, quantize_with_hqq=scheme.grouped
    )
    parts = []
    for rows in _blocks(linear.weight):
        block = nn.Linear(rows.shape[1], len(rows), bias=False, device="meta")
        block.weight = nn.Parameter(rows, requires_grad=False)
        parts.append(transform(block).weight)
    first = parts[0]
    whole = type(first)(
        *(
            torch.cat([getattr(p, name) for p in parts])
            for name in first.tensor_data_names
        ),
        *(getattr(first, name) for name in first.tensor_attribute_names),
    )
    linear.weight = nn.Parameter(whole, requires_grad=False)


class QuantizedTable(nn.Module):
    """Looks up rows that export_llama quantized, with ExecuTorch's ordinary operators.

    Upstream's own lookup needs the quantized kernel library, and a process that has
    exported a model aborts when it loads that library a second time.
    """

    weight: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.packed = weight.dtype == torch.uint8
        self.register_buffer("weight", weight)
        self.register_buffer("scales", scales)

    def forward(self, indices: Tensor) -> Tensor:
        rows = torch.embedding(self.weight, indices).float()
        scales = torch.embedding(self.scales, indices)
        if not self.packed:
            return rows * scales
        # Two values a byte, the first in the high half, each offset by 8.
        high = (rows * 0.0625).floor()
        rows = torch.stack([high, rows - 16 * high], -1) - 8
        return (rows.view(*scales.shape, -1) * scales.unsqueeze(-1)).flatten(2)


def quantize_embeddings(module: nn.Module, scheme: str) -> list[str]:
    """Like `quantize_linears`, for the language model's tables."""
    wanted = SCHEMES[scheme]
    if not wanted.quantized:
        return []
    notes = []
    for name, owner in list(module.named_modules()):
        if not isinstance(owner, SummedEmbedding):
            continue
        assert isinstance(owner.table, nn.Embedding)
        width = owner.table.embedding_dim
        used = wanted
        if wanted.fallback and width % MIN_GROUP_SIZE:
            used = SCHEMES[wanted.fallback]
            notes.append(
                f"{name or 'the table'} uses {used.name}: "
                f"its width {width} is no multiple of {MIN_GROUP_SIZE}"
            )
        transform = get_quant_embedding_transform(
            f"{used.bits},{MIN_GROUP_SIZE * used.grouped}",
            quantize_with_hqq=used.grouped,
        )
        parts = [
            transform(nn.Sequential(nn.Embedding.from_pretrained(rows)))[0]
            for rows in _blocks(owner.table.weight)
        ]
        owner.table = QuantizedTable(
            torch.cat([part.weight for part in parts]),
            torch.cat([part.scales.view(len(part.scales), -1) for part in parts]),
        )
    return notes


def _blocks(weight: Tensor) -> tuple[Tensor, ...]:
    return weight.detach().split(max(1, _BLOCK_WEIGHTS // weight.shape[1]))
