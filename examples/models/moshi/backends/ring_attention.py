# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""`moshi::ring_attention`, the runner's CPU kernel, and the module that calls it."""

from typing import Any

import torch
from executorch.examples.models.llama.attention import Attention, AttentionMHA
from torch import Tensor, nn

from ..attention import RingCache, StreamingRope

# runner/kernels/ring_attention.h describes the arguments. The kernel writes to `cache`
# and `scales`, but the schema does not say so: ExecuTorch would then copy each of them
# four times a call. That is safe because nothing else in a graph reads them.
_ARGUMENTS = (
    "Tensor qkv, Tensor step, Tensor cache, Tensor? scales, "
    "float max_period, bool interleaved"
)
_library = torch.library.Library("moshi", "FRAGMENT")
# The package has two names, and a process may import both.
if not hasattr(torch.ops.moshi, "ring_attention"):
    _library.define(f"ring_attention({_ARGUMENTS}) -> Tensor")
    _library.define(
        f"ring_attention.out({_ARGUMENTS}, *, Tensor(a!) out) -> Tensor(a!)"
    )

    @torch.library.register_fake("moshi::ring_attention", lib=_library)
    def _output(qkv: Tensor, step: Tensor, cache: Tensor, *rest: Any) -> Tensor:
        _, kv_heads, _, _, head_dim = cache.shape
        return qkv.new_empty(*qkv.shape[:2], qkv.shape[2] - 2 * kv_heads * head_dim)


def fuse_linears(*parts: nn.Linear) -> nn.Linear:
    """One layer whose output is those of `parts`, side by side."""
    weight = torch.cat([part.weight for part in parts])
    fused = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    fused.weight = nn.Parameter(weight, requires_grad=False)
    return fused


class RingAttention(Attention):
    """Stands in for AttentionMHA. Its cache is the caller's, from `first_cache` on."""

    def __init__(self, source: AttentionMHA, int8: bool, first_cache: int) -> None:
        super().__init__()
        assert isinstance(source.kv_cache, RingCache)
        assert isinstance(source.rope, StreamingRope)
        self.wqkv = fuse_linears(source.wq, source.wk, source.wv)
        self.wo = source.wo
        self.max_period = source.rope.max_period or 0.0
        self.int8 = int8
        self.first_cache = first_cache
        batch, kv_heads, window, head_dim = source.kv_cache.keys.shape
        self.cache_shape = (batch, kv_heads, 2, window, head_dim)

    def empty_caches(self) -> list[Tensor]:
        if not self.int8:
            return [torch.zeros(self.cache_shape)]
        return [
            torch.zeros(self.cache_shape, dtype=torch.int8),
            torch.zeros(self.cache_shape[:-1]),
        ]

    def forward(
        self, x: Tensor, freqs_cos: Tensor, freqs_sin: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        caches = options["in_cache_state"]
        attended = torch.ops.moshi.ring_attention(
            self.wqkv(x),
            options["input_pos"],
            caches[self.first_cache],
            caches[self.first_cache + 1] if self.int8 else None,
            self.max_period,
            True,
        )
        return self.wo(attended), None
