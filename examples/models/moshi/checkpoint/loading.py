# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What weights.py and mimi_weights.py share: building a module around given tensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from ..modules.config import TransformerConfig
from .tensors import interleave_halves

M = TypeVar("M", bound=nn.Module)
Named = Iterator[tuple[str, Tensor]]


def build(make: Callable[[], M], tensors: Named) -> M:
    with torch.device("meta"):
        module = make()
    state = {name: _standalone(tensor) for name, tensor in tensors}
    module.load_state_dict(state, strict=True, assign=True)
    return module.requires_grad_(False).eval()


def _standalone(tensor: Tensor) -> Tensor:
    """ExecuTorch serializes the whole storage behind a view."""
    whole = (
        tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
    )
    return tensor if whole else tensor.clone(memory_format=torch.contiguous_format)


def joined_tables(tables: Sequence[Tensor]) -> Tensor:
    """One table, with a row of zeros before each part."""
    zeros = torch.zeros(1, tables[0].shape[1])
    return torch.cat([part for table in tables for part in (zeros, table)])


def queries_keys_values(layer: str, weight: Tensor, sizes: TransformerConfig) -> Named:
    kv_dim = sizes.kv_heads * sizes.head_dim
    for name, part in zip(
        "qkv", weight.split([sizes.dim, kv_dim, kv_dim]), strict=True
    ):
        if name != "v" and not sizes.interleaved:
            part = interleave_halves(part, sizes.head_dim)
        yield f"{layer}.attention.w{name}.weight", part
