# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Attention whose rings stay on the GPU, in the delegate's operators for llama's cache.

Those write a step at one position, and attend from the start up to another. Keys are
rotated before they are stored, so their order does not matter: with the ring's slot as
the first position, and the last slot filled as the second, the cache is a ring.
"""

from functools import partial
from typing import Any

import torch
from executorch.examples.models.llama.attention import Attention, AttentionMHA
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
from torch import Tensor

from ..common.errors import MoshiError, keyword
from ..programs.program import Program
from .static_attention import Step, make_static
from .target import Target
from .vulkan_linear import MAX_BUFFER_BYTES

_HEAD_MULTIPLE = 8  # the shader for RoPE takes this many at once


class GpuAttention(Attention):
    """A ring is [1, slots, batch * kv_heads, head_dim]: the shaders take no batch."""

    keys: Tensor
    values: Tensor

    def __init__(self, source: AttentionMHA, dtype: torch.dtype) -> None:
        super().__init__()
        self.wq, self.wk, self.wv, self.wo = source.wq, source.wk, source.wv, source.wo
        batch, heads, slots, self.head_dim = source.kv_cache.keys.shape
        fix = f"{keyword('attention', 'kernel')} keeps attention on the CPU"
        if self.head_dim % _HEAD_MULTIPLE:
            raise MoshiError(
                f"Vulkan needs heads that are a multiple of {_HEAD_MULTIPLE} wide, "
                f"and this model's are {self.head_dim}; {fix}"
            )
        most = MAX_BUFFER_BYTES // (batch * heads * self.head_dim * dtype.itemsize)
        if slots > most:
            raise MoshiError(
                f"a phone's GPU holds this model's cache for a {keyword('context')} "
                f"of at most {most} frames, not {slots}; {fix}"
            )
        for name in ("keys", "values"):
            ring = torch.zeros(1, slots, batch * heads, self.head_dim, dtype=dtype)
            self.register_buffer(name, ring)

    def forward(self, x: Tensor, *unused: Any, **options: Any) -> tuple[Tensor, None]:
        step: Step = options["in_cache_state"]
        if not step.derived:
            step.derived += self._derive(step)
        slot, last, *angles = step.derived
        q, k, v = (
            w(x).view(1, 1, -1, self.head_dim) for w in (self.wq, self.wk, self.wv)
        )
        if angles:
            q, k = torch.ops.et_vk.apply_rotary_emb(q, k, *angles)
        q, k, v = (part.to(self.keys.dtype) for part in (q, k, v))
        torch.ops.llama.update_cache(k, self.keys, slot)
        torch.ops.llama.update_cache(v, self.values, slot)
        out = torch.ops.llama.custom_sdpa(
            q, self.keys, self.values, last, None, 0, True
        )
        return self.wo(out.to(x.dtype).view(len(x), 1, -1)), None

    def _derive(self, step: Step) -> list[Any]:
        """The two positions as integers, and each pair's cosine and sine."""
        assert step.slot is not None and step.last is not None
        derived: list[Any] = [step.slot[0].item(), step.last[0].item()]
        for position in derived:
            torch._check(position >= 0)
            torch._check(position < self.keys.shape[1])
        if step.cos is not None and step.sin is not None:
            derived += [part[:, self.head_dim // 2 :] for part in (step.cos, step.sin)]
        return derived


def keep_rings_on_gpu(program: Program, target: Target) -> None:
    half = target.cache_type(program.component) == "fp16"
    dtype = torch.half if half else torch.float
    make_static(program, target, partial(GpuAttention, dtype=dtype))
