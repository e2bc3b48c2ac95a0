# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The language model of Moshi and Hibiki, built from llama_transformer's parts.

A frame passes through three kinds of module, each exported as a program of its own:

    tokens -> InputEmbedding -> TemporalTransformer -> text logits
                                   '-> DepthStep, once a codebook -> audio logits

Sampling and delays belong to the runner. `caches` is empty in eager mode, where each
attention keeps its own; a back end that wants them as inputs passes them there.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from executorch.examples.models.llama.llama_transformer import (
    Transformer,
    TransformerBlock,
)
from torch import Tensor, nn

from .attention import StreamingRope, llama_args, windowed_attention
from .config import LMConfig, TransformerConfig


class SummedEmbedding(nn.Module):
    """Several tables held as one: tokens [B, tables] -> their sum [B, 1, dim].

    Each table has a row of zeros before it, which is where token -1 lands.
    """

    offsets: Tensor

    def __init__(self, sizes: Sequence[int], dim: int) -> None:
        super().__init__()
        starts = [0, *accumulate(size + 1 for size in sizes)]
        self.table: nn.Module = nn.Embedding(starts[-1], dim)
        offsets = torch.tensor(starts[:-1], device="cpu") + 1
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = self.table(tokens + self.offsets)
        return rows.sum(1, keepdim=True) if rows.shape[1] > 1 else rows


class InputEmbedding(nn.Module):
    """Text and audio tokens [B, 1 + n_q], and the condition -> [B, 1, dim]."""

    def __init__(self, config: LMConfig) -> None:
        super().__init__()
        # The extra row of each table is the token that starts its stream.
        sizes = [config.text_card + 1] + config.n_q * [config.card + 1]
        self.embedding = SummedEmbedding(sizes, config.temporal.dim)
        self.condition = nn.Parameter(torch.zeros(1, 1, config.temporal.dim))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens) + self.condition


class TemporalTransformer(nn.Module):
    """A run of the layers that attend over past frames: [B, 1, dim] -> [B, 1, dim].

    The run that ends the stack also applies the final norm and gives the text logits.
    """

    def __init__(self, config: LMConfig, layers: range) -> None:
        super().__init__()
        self.transformer = _transformer(config.temporal, len(layers))
        self.text_head = None
        if layers.stop == config.temporal.num_layers:
            self.text_head = nn.Linear(
                config.temporal.dim, config.text_card, bias=False
            )
        else:
            self.transformer.norm = nn.Identity()

    def forward(
        self, hidden: Tensor, step: Tensor, caches: Sequence[Tensor] = ()
    ) -> tuple[Tensor, ...]:
        options = {"input_pos": step, "in_cache_state": caches}
        hidden = self.transformer(h=hidden, attn_options=options)
        if self.text_head is None:
            return (hidden,)
        return hidden, self.text_head(hidden)


class DepthStep(nn.Module):
    """One codebook's weights in the transformer that runs across a frame's codebooks.

    The temporal output [B, 1, dim] and the token sampled before [B, 1] -> [B, 1, card].
    All steps attend through the same caches.
    """

    def __init__(self, config: LMConfig, step: int) -> None:
        super().__init__()
        depth = config.depth
        previous = config.card if step else config.text_card
        self.embedding = SummedEmbedding([previous + 1], depth.dim)
        self.project = nn.Linear(config.temporal.dim, depth.dim, bias=False)
        self.transformer = _transformer(depth, depth.num_layers)
        self.transformer.norm = nn.Identity()
        self.head = nn.Linear(depth.dim, config.card, bias=False)

    def forward(
        self, hidden: Tensor, token: Tensor, step: Tensor, caches: Sequence[Tensor] = ()
    ) -> Tensor:
        options = {"input_pos": step, "in_cache_state": caches}
        hidden = self.embedding(token) + self.project(hidden)
        return self.head(self.transformer(h=hidden, attn_options=options))


def _transformer(config: TransformerConfig, num_layers: int) -> Transformer:
    args = llama_args(config, num_layers)
    rope = StreamingRope(args, config.max_period)
    blocks = nn.ModuleList(
        TransformerBlock(args, windowed_attention(args, i, rope, config.context))
        for i in range(num_layers)
    )
    return Transformer(args, blocks, rope)
