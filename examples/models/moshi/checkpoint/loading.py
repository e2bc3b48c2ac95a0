# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What weights.py and mimi_weights.py share: building a module around given tensors."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from ..modules.config import TransformerConfig
from .tensors import Tensors, interleave_halves

M = TypeVar("M", bound=nn.Module)
State = dict[str, Tensor]


def build(make: Callable[[], M], state: State) -> M:
    with torch.device("meta"):
        module = make()
    for name in state:  # in place, so that a fused matrix goes once it is copied
        state[name] = _standalone(state[name])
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


def queries_keys_values(layer: str, weight: Tensor, sizes: TransformerConfig) -> State:
    kv_dim = sizes.kv_heads * sizes.head_dim
    q, k, v = weight.split([sizes.dim, kv_dim, kv_dim])
    if not sizes.interleaved:
        q, k = (interleave_halves(part, sizes.head_dim) for part in (q, k))
    parts = {"wq": q, "wk": k, "wv": v}
    return {f"{layer}.attention.{name}.weight": part for name, part in parts.items()}


def layer_norm(file: Tensors, ours: str, theirs: str) -> State:
    return {f"{ours}.{kind}": file[f"{theirs}.{kind}"] for kind in ("weight", "bias")}
