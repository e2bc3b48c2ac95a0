# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Cross-attention to voice embeddings, as in the larger TTS model.

VoiceProjection runs once a voice. The runner puts its keys and values in one cache a
layer, which CrossAttention then only reads.
"""

from typing import Any

import torch
import torch.nn.functional as F
from executorch.examples.models.llama.attention import Attention
from executorch.examples.models.llama.llama_transformer import TransformerBlock
from executorch.examples.models.llama.model_args import ModelArgs
from torch import Tensor, nn

from .config import TransformerConfig, VoiceConfig


class VoiceProjection(nn.Module):
    """Rows [1, N, voice dim] -> each layer's keys then values, [1, N, layers * 2 * dim].

    `present` is 0 in the rows of an absent speaker. It and `position` are [1, N, 1].
    """

    rates: Tensor

    def __init__(self, config: TransformerConfig, voice: VoiceConfig) -> None:
        super().__init__()
        dim = config.dim
        self.project = nn.Linear(voice.dim, dim, bias=False)
        self.padding = nn.Parameter(torch.zeros(1, 1, dim))
        self.position_scale = voice.position_scale
        rates = 1e4 ** -torch.linspace(0, 1, dim // 2, device="cpu")
        self.register_buffer("rates", rates, persistent=False)
        self.keys_values = nn.Linear(dim, 2 * config.num_layers * dim, bias=False)

    def forward(self, rows: Tensor, present: Tensor, position: Tensor) -> Tensor:
        x = self.project(rows) * present + self.padding * (1 - present)
        angles = position * self.rates
        waves = torch.cat([angles.cos(), angles.sin()], 2)
        return self.keys_values(x + self.position_scale * waves)


class CrossAttention(nn.Module):
    """Attends to the first `voice_length` slots of [1, heads, 2, slots, head_dim]."""

    cache: Tensor

    def __init__(self, args: ModelArgs, layer: int, slots: int) -> None:
        super().__init__()
        self.layer = layer  # in the whole stack
        self.wq = nn.Linear(args.dim, args.dim, bias=False)
        self.wo = nn.Linear(args.dim, args.dim, bias=False)
        cache = torch.zeros(1, args.n_heads, 2, slots, args.head_dim, device="cpu")
        self.register_buffer("cache", cache, persistent=False)

    def forward(self, x: Tensor, **options: Any) -> Tensor:
        keys, values = self.cache[:, :, :, : options["voice_length"]].unbind(2)
        queries = self.wq(x).view(1, keys.shape[1], 1, -1)
        attended = F.scaled_dot_product_attention(queries, keys, values)
        return self.wo(attended.view(x.shape))


class VoicedBlock(TransformerBlock):
    """llama's block, with cross-attention before the feed-forward."""

    def __init__(
        self, args: ModelArgs, attention: Attention, layer: int, slots: int
    ) -> None:
        super().__init__(args, attention)
        self.cross_norm = nn.LayerNorm(args.dim)
        self.cross_attention = CrossAttention(args, layer, slots)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, options: dict[str, Any]
    ) -> tuple[Tensor, None]:
        x = x + self.attention(self.attention_norm(x), cos, sin, **options)[0]
        x = x + self.cross_attention(self.cross_norm(x), **options)
        return x + self.feed_forward(self.ffn_norm(x)), None
