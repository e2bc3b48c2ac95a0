# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""llama's attention over a sliding window, at positions that grow without bound."""

import torch
from executorch.examples.models.llama.attention import AttentionMHA
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.examples.models.llama.rope import Rope
from torch import Tensor, nn

from .config import TransformerConfig


def llama_args(config: TransformerConfig, num_layers: int, batch: int = 1) -> ModelArgs:
    return ModelArgs(
        dim=config.dim,
        n_layers=num_layers,
        n_heads=config.num_heads,
        n_kv_heads=config.kv_heads,
        max_batch_size=batch,
        hidden_dim=config.hidden_dim,
        norm_eps=config.norm_eps,
        use_kv_cache=True,
        # This sizes a mask, a cache and a RoPE table, all of which we replace.
        max_context_len=1,
        apply_embedding=False,
        apply_output=False,
        generate_full_logits=True,
    )


class StreamingRope(Rope):
    """Computes its angles, where llama's reads a table that ends.

    With no `max_period` it leaves queries and keys as they are.
    """

    def __init__(self, args: ModelArgs, max_period: float | None) -> None:
        super().__init__(args)
        self.max_period = max_period

    def get_freqs(self, input_pos: Tensor, seq_len: int) -> tuple[Tensor, Tensor]:
        pairs = self.params.head_dim // 2
        rates = torch.zeros(pairs, dtype=torch.float64)
        if self.max_period is not None:
            rates = self.max_period ** -(torch.arange(pairs).double() / pairs)
        angles = _positions(input_pos, seq_len)[:, None] * rates
        return angles.cos().float(), angles.sin().float()


class RingCache(nn.Module):
    """The last `window` keys and values, each [batch, heads, window, head_dim]."""

    is_ring_buffer = True  # tells AttentionMHA to ask us for the mask
    keys: Tensor
    values: Tensor

    def __init__(self, args: ModelArgs, window: int) -> None:
        super().__init__()
        self.window = window
        shape = (args.max_batch_size, args.n_kv_heads, window, args.head_dim)
        for name in ("keys", "values"):
            self.register_buffer(
                name, torch.zeros(shape, device="cpu"), persistent=False
            )

    def update(self, input_pos: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        slots = _positions(input_pos, k.shape[2]) % self.window
        self.keys[:, :, slots] = k
        self.values[:, :, slots] = v
        return self.keys, self.values

    def create_causal_mask_for_ring_buffer(self, step: int, seq_len: int) -> Tensor:
        # All of a step's tokens are written before any attends, as in Kyutai's code.
        queries = step * seq_len + torch.arange(seq_len)
        held = queries[-1] - (queries[-1] - torch.arange(self.window)) % self.window
        return (held >= 0) & (held <= queries[:, None])


def windowed_attention(
    args: ModelArgs, layer_id: int, rope: StreamingRope, window: int
) -> AttentionMHA:
    """Its `input_pos` counts calls: step s of n tokens starts at position s * n."""
    attention = AttentionMHA(args, layer_id, rope)
    attention.kv_cache = RingCache(args, window)
    return attention


def _positions(step: Tensor, seq_len: int) -> Tensor:
    return step * seq_len + torch.arange(seq_len)
