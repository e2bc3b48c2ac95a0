# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The runner's CPU attention kernels, and the modules that call them."""

from collections.abc import Sequence
from typing import Any

import torch
from executorch.examples.models.llama.attention import Attention, AttentionMHA
from torch import Tensor, nn

from ..modules.attention import RingCache, StreamingRope
from ..modules.voice_model import CrossAttention
from ..programs.program import Program
from ..programs.schemes import SCHEMES, Quantization
from .transforms import define_operator, fuse_linears, replace_modules


def _attended(qkv: Tensor, step: Tensor, cache: Tensor, *rest: Any) -> Tensor:
    _, kv_heads, _, _, head_dim = cache.shape
    return qkv.new_empty(*qkv.shape[:2], qkv.shape[2] - 2 * kv_heads * head_dim)


# runner/kernels/ring_attention.h describes the arguments. The kernel writes to `cache`
# and `scales`, but the schema does not say so: ExecuTorch would then copy each of them
# four times a call. That is safe because nothing else in a graph reads them.
define_operator(
    "ring_attention",
    "Tensor qkv, Tensor step, Tensor cache, Tensor? scales, "
    "float max_period, bool interleaved",
    _attended,
)
define_operator(
    "cross_attention",
    "Tensor queries, Tensor length, Tensor cache, Tensor? scales",
    lambda queries, *rest: torch.empty_like(queries),
)


class _CallerCache:
    """Adds a cache to `caches`, the program's inputs, and finds it there on each call."""

    def __init__(
        self, caches: dict[str, Tensor], name: str, shape: Sequence[int], int8: bool
    ) -> None:
        self.index, self.int8 = len(caches), int8
        caches[name] = torch.zeros(shape, dtype=torch.int8 if int8 else torch.float32)
        if int8:
            caches[f"{name}.scales"] = torch.zeros(shape[:-1])

    def find(self, options: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        caches = options["in_cache_state"]
        return caches[self.index], caches[self.index + 1] if self.int8 else None


class RingAttention(Attention):
    """Stands in for AttentionMHA."""

    def __init__(
        self, source: AttentionMHA, caches: dict[str, Tensor], name: str, int8: bool
    ) -> None:
        super().__init__()
        assert isinstance(source.kv_cache, RingCache)
        assert isinstance(source.rope, StreamingRope)
        self.project = fuse_linears(source.wq, source.wk, source.wv)
        self.wo = source.wo
        self.max_period = source.rope.max_period or 0.0
        batch, kv_heads, window, head_dim = source.kv_cache.keys.shape
        shape = (batch, kv_heads, 2, window, head_dim)
        self.cache = _CallerCache(caches, f"{name}.{len(caches)}", shape, int8)

    def forward(
        self, x: Tensor, freqs_cos: Tensor, freqs_sin: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        return self.wo(self.attend(x, options)), None

    def attend(self, x: Tensor, options: dict[str, Any]) -> Tensor:
        return torch.ops.moshi.ring_attention(
            self.project(x),
            options["input_pos"],
            *self.cache.find(options),
            self.max_period,
            True,
        )


class VoiceAttention(nn.Module):
    """Stands in for CrossAttention."""

    def __init__(
        self, source: CrossAttention, caches: dict[str, Tensor], int8: bool
    ) -> None:
        super().__init__()
        self.project, self.wo = source.wq, source.wo
        name = f"voice_cache.{source.layer}"
        self.cache = _CallerCache(caches, name, source.cache.shape, int8)

    def forward(self, x: Tensor, **options: Any) -> Tensor:
        return self.wo(self.attend(x, options))

    def attend(self, x: Tensor, options: dict[str, Any]) -> Tensor:
        return torch.ops.moshi.cross_attention(
            self.project(x), options["voice_length"], *self.cache.find(options)
        )


def use_attention_kernels(program: Program, quantization: Quantization) -> None:
    int8 = program.component == "temporal" and SCHEMES[quantization.kv_cache].quantized
    caches, name = program.caches, program.cache_name
    replace_modules(
        program.module,
        {
            AttentionMHA: lambda source: RingAttention(source, caches, name, int8),
            CrossAttention: lambda source: VoiceAttention(source, caches, int8),
        },
    )
