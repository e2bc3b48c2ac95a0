# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Mimi as transformers stores it (kyutai/mimi), read by Kyutai's names."""

import re
from pathlib import Path

import torch

from ..modules.config import MimiConfig
from .shapes import Shapes, mimi_shapes
from .tensors import TensorFile, interleave_halves

_RENAMES = (
    (r"^(..coder)\.model\.", r"\1.layers."),
    (r"(\.conv(tr)?)+\.", ".conv."),
    (r"_transformer\.transformer\.", "_transformer."),
    (r"norm1", "input_layernorm"),
    (r"norm2", "post_attention_layernorm"),
    (r"linear(\d)", r"mlp.fc\1"),
    (r"layer_scale_1", "self_attn_layer_scale"),
    (r"layer_scale_2", "mlp_layer_scale"),
    (r"out_projs\.0", "o_proj"),
    (r"rvq_first(\.vq)?", "semantic_residual_vector_quantizer"),
    (r"rvq_rest(\.vq)?", "acoustic_residual_vector_quantizer"),
    (r"\._", "."),
    (r"embedding_sum", "embed_sum"),
)


class TransformersMimi:
    def __init__(self, path: Path, config: MimiConfig) -> None:
        self.path = path
        self._head_dim = config.transformer.head_dim
        shapes: Shapes = {}
        for name, (rows, *rest) in mimi_shapes(config).items():
            parts = _their_names(name)
            shapes |= {part: (rows // len(parts), *rest) for part in parts}
        self._file = TensorFile(path, shapes)

    def __getitem__(self, name: str) -> torch.Tensor:
        parts = [self._file[part] for part in _their_names(name)]
        if len(parts) == 1:
            return parts[0]
        rotated = interleave_halves(torch.cat(parts[:2]), self._head_dim)
        return torch.cat([rotated, parts[2]])


def _their_names(name: str) -> list[str]:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    if "in_projs.0" in name:
        return [name.replace("in_projs.0", f"{part}_proj") for part in "qkv"]
    return [name]
