# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The quantization presets, and the finer settings that override them."""

from dataclasses import dataclass

from ..common.errors import MoshiError

LINEAR_SCHEMES = ("8da4w", "8da8w", "none")
EMBEDDING_SCHEMES = ("8w", "4w", "none")
CACHE_TYPES = ("int8", "fp32")
MIN_GROUP_SIZE = 32  # XNNPACK's 4-bit groups are multiples of this


@dataclass(frozen=True)
class Quantization:
    preset: str
    qlinear: str  # the language model's linear layers
    qlinear_group_size: int  # for 8da4w; 0 is one scale a row
    qembedding: str
    qlinear_codec: str  # Mimi's decoder; its encoder is always float
    kv_cache: str  # the temporal transformer's; the small caches are always float


PRESETS = {
    "int4": Quantization("int4", "8da4w", 32, "8w", "8da8w", "int8"),
    "int8": Quantization("int8", "8da8w", 32, "8w", "8da8w", "int8"),
    "none": Quantization("none", "none", 32, "none", "none", "fp32"),
}


def choose_quantization(
    preset: str,
    qlinear: str | None = None,
    qlinear_group_size: int | None = None,
    qembedding: str | None = None,
    qlinear_codec: str | None = None,
    kv_cache: str | None = None,
) -> Quantization:
    base = PRESETS[_pick("--quantize", preset, tuple(PRESETS))]
    group_size = (
        base.qlinear_group_size if qlinear_group_size is None else qlinear_group_size
    )
    chosen = Quantization(
        preset,
        _pick("--qlinear", qlinear or base.qlinear, LINEAR_SCHEMES),
        group_size,
        _pick("--qembedding", qembedding or base.qembedding, EMBEDDING_SCHEMES),
        _pick("--qlinear-codec", qlinear_codec or base.qlinear_codec, LINEAR_SCHEMES),
        _pick("--kv-cache", kv_cache or base.kv_cache, CACHE_TYPES),
    )
    if group_size < 0 or group_size % MIN_GROUP_SIZE:
        raise MoshiError(
            f"--qlinear-group-size must be 0 or a multiple of {MIN_GROUP_SIZE}, "
            f"not {group_size}"
        )
    if qlinear_group_size and "8da4w" not in (chosen.qlinear, chosen.qlinear_codec):
        raise MoshiError("--qlinear-group-size applies only to 8da4w layers")
    return chosen


def _pick(flag: str, value: str, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise MoshiError(f"{flag} must be one of {', '.join(allowed)}, not {value}")
    return value
