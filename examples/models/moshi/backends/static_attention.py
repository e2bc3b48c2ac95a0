# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Attention in stock operators and fixed shapes, for back ends without our kernel.

Nothing in the graph counts: window.py describes what comes in instead of a position.
As in llama's static attention, a cache is an input, and only the step's own keys and
values come out. That one cannot keep its cache as model state, and transposes all the
keys on each step.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.examples.models.llama.attention import Attention, AttentionMHA
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..modules.attention import RingCache, StreamingRope
from ..modules.voice_model import CrossAttention
from ..programs.program import Program
from ..programs.window import Window
from .target import Target
from .transforms import replace_modules


@dataclass
class Step:
    """Travels through the model in place of its caches."""

    caches: dict[str, Tensor]
    voice_mask: Tensor | None  # [1, voice slots]
    mask: Tensor  # [tokens, keys], added to the scores
    cos: Tensor | None = None  # [tokens, head_dim]
    sin: Tensor | None = None
    slot: Tensor | None = None  # [1]
    last: Tensor | None = None  # [1]
    rows: list[Tensor] = field(default_factory=list)
    derived: list[Any] = field(default_factory=list)  # by the first layer, for them all


class StaticAttention(Attention):
    """A ring is [batch, kv_heads, slots, head_dim]; keys that are inputs, transposed."""

    keys: Tensor
    values: Tensor

    def __init__(self, source: AttentionMHA, window: Window, rings: list[str]) -> None:
        super().__init__()
        self.wq, self.wk, self.wv, self.wo = source.wq, source.wk, source.wv, source.wo
        self.head_dim = source.head_dim
        self.rings = rings
        # Halves are cheaper to swap than neighbours, and give the same scores.
        for linear, gain in ((self.wq, self.head_dim**-0.5), (self.wk, 1.0)):
            pairs = linear.weight.view(-1, self.head_dim // 2, 2, linear.in_features)
            halves = pairs.transpose(1, 2).reshape(linear.weight.shape)
            linear.weight = nn.Parameter(halves * gain, requires_grad=False)
        if window.in_model:
            for name in ("keys", "values"):
                self.register_buffer(name, torch.zeros_like(source.kv_cache.keys))

    def forward(self, x: Tensor, *unused: Any, **options: Any) -> tuple[Tensor, None]:
        step: Step = options["in_cache_state"]
        tokens = x.shape[1]
        q, k, v = (
            _split_heads(w(x), self.head_dim) for w in (self.wq, self.wk, self.wv)
        )
        if step.cos is not None and step.sin is not None:
            q, k = (_rotate(part, step.cos, step.sin) for part in (q, k))
        if step.slot is not None:
            self.keys[:, :, step.slot] = k
            self.values[:, :, step.slot] = v
            k, v = self.keys.transpose(2, 3), self.values
        else:
            keys, values = (step.caches[name] for name in self.rings)
            k = torch.cat([_cast(keys, k.dtype), k.transpose(2, 3)], 3)
            v = torch.cat([_cast(values, v.dtype), v], 2)
            # Cut from the whole, so that a quantizer gives them the cache's scale.
            rows = k[..., -tokens:], v[:, :, -tokens:]
            step.rows += [_cast(new, keys.dtype) for new in rows]
        return self.wo(_attend(q, k, v, step.mask)), None


class StaticCrossAttention(nn.Module):
    """Its cache is the runner's, seen as [1, heads, keys then values, head_dim]."""

    def __init__(self, source: CrossAttention) -> None:
        super().__init__()
        self.wq, self.wo = source.wq, source.wo
        _, heads, _, self.slots, self.head_dim = source.cache.shape
        self.cache_name = f"voice_cache.{source.layer}"
        self.cache_shape = (1, heads, 2 * self.slots, self.head_dim)
        scaled = self.wq.weight * self.head_dim**-0.5
        self.wq.weight = nn.Parameter(scaled, requires_grad=False)

    def forward(self, x: Tensor, **options: Any) -> Tensor:
        step: Step = options["in_cache_state"]
        assert step.voice_mask is not None
        cache = step.caches[self.cache_name]
        keys, values = cache[:, :, : self.slots], cache[:, :, self.slots :]
        q = _split_heads(self.wq(x), self.head_dim)
        return self.wo(_attend(q, keys.transpose(2, 3), values, step.voice_mask))


def _split_heads(x: Tensor, head_dim: int) -> Tensor:
    """[batch, tokens, width] -> [batch, heads, tokens, head_dim]."""
    batch, tokens, _ = x.shape
    if tokens == 1:
        return x.view(batch, -1, 1, head_dim)
    return x.view(batch, tokens, -1, head_dim).transpose(1, 2)


def _attend(q: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Gives [batch, tokens, width]. The queries are scaled, and the keys transposed."""
    batch, heads, tokens, head_dim = q.shape
    group = heads // keys.shape[1]
    if group > 1:  # the queries that share a head are rows of one product
        q = q.reshape(batch, -1, group * tokens, head_dim)
        mask = mask if tokens == 1 else torch.cat(group * [mask])
    out = torch.softmax(q @ keys + mask, -1) @ values
    if tokens > 1:
        out = out.view(batch, heads, tokens, head_dim).transpose(1, 2)
    return out.reshape(batch, tokens, -1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[3] // 2
    return x * cos + torch.cat([x[..., half:], x[..., :half]], 3) * sin


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)


class _NoRope(nn.Module):
    def get_freqs(self, *unused: Any) -> tuple[None, None]:
        return None, None


class _Static(nn.Module):
    """Takes `program`'s arguments, and calls a module that took those in `original`."""

    def __init__(self, program: Program, original: list[str]) -> None:
        super().__init__()
        assert program.window
        self.module = program.module
        self.names, self.original = list(program.buffers()), original
        self.history = list(program.history)
        self.prefix = f"{program.window.name}_"

    def forward(self, *arguments: Any) -> list[Tensor]:
        named = dict(zip(self.names, tree_leaves(arguments), strict=True))
        step = Step(
            named,
            named.get("voice_mask"),
            named[f"{self.prefix}mask"],
            named.get(f"{self.prefix}cos"),
            named.get(f"{self.prefix}sin"),
            named.get(f"{self.prefix}slot"),
            named.get(f"{self.prefix}last"),
        )
        history = [[named[name] for name in self.history]] if self.history else []
        outputs = self.module(*map(named.get, self.original), *history, step)
        return [*tree_leaves(outputs), *step.rows]


def make_static(
    program: Program,
    target: Target,
    unmasked: Callable[[AttentionMHA], nn.Module] | None = None,
) -> None:
    """Replaces a program's attention, and its arguments to match.

    `unmasked` makes a back end's own attention over state, which reads up to a slot.
    """
    modules = list(program.module.modules())
    sources = [module for module in modules if isinstance(module, AttentionMHA)]
    voices = [module for module in modules if isinstance(module, CrossAttention)]
    if not sources:
        return
    ring, rope, component = sources[0].kv_cache, sources[0].rope, program.component
    assert isinstance(ring, RingCache) and isinstance(rope, StreamingRope)
    batch, kv_heads, size, head_dim = ring.keys.shape
    window = program.window = Window(
        component.removesuffix("_set"),
        size,
        program.tokens,
        head_dim,
        rope.max_period or 0.0,
        target.attention_of(component),
        # A quantized mask shares its range with the scores.
        -255.0 if target.calibrates(component) else -30000.0,
        voices[0].cache.shape[3] if voices else 0,
    )

    def cross_attention(source: CrossAttention) -> nn.Module:
        static = StaticCrossAttention(source)
        program.caches[static.cache_name] = torch.zeros(static.cache_shape)
        return static

    def attention(source: AttentionMHA) -> nn.Module:
        if unmasked:
            return unmasked(source)
        # An int16 ring is float until it is lowered.
        dtype = torch.half if target.cache_type(component) == "fp16" else torch.float
        shapes = {"keys": (head_dim, window.slots), "values": (window.slots, head_dim)}
        rings = {
            f"{program.cache_name}.{sources.index(source)}.{kind}": torch.zeros(
                batch, kv_heads, *shape, dtype=dtype
            )
            for kind, shape in shapes.items()
            if not window.in_model
        }
        program.caches |= rings
        program.outputs += [f"{name}.new" for name in rings]
        return StaticAttention(source, window, list(rings))

    # In two passes, so that the rings are the last inputs.
    replace_modules(program.module, {CrossAttention: cross_attention})
    replace_modules(
        program.module, {AttentionMHA: attention, StreamingRope: lambda _: _NoRope()}
    )
    original = list(program.inputs)
    program.inputs |= window.example_inputs()
    if unmasked:
        program.inputs[f"{window.name}_last"] = torch.zeros(1, dtype=torch.int32)
    program.inputs.pop("voice_length", None)
    if component != "encoder":  # which treats its first frame differently
        del program.inputs[f"{window.name}_step"]
    program.module = _Static(program, original)
