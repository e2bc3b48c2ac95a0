# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A safetensors file, which must have exactly the tensors that a config implies."""

import re
from collections.abc import Container
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError, safe_open

from ..common.errors import MoshiError
from .shapes import Shapes

_FLOATS = ("BF16", "F16", "F32", "F64")
_OTHER_FORMATS = (
    ((b"PK\3\4", b"\x80"), "a pickle, which can run code and is never loaded"),
    ((b"GGUF",), "in the GGUF layout"),
    ((b"<",), "a web page"),
)
_PROJECTION = re.compile(r"(.*\.(?:in|out)_proj)s\.\d+((?:\.lora_[AB])?\.weight)")
_OLD_CODEBOOK_NAMES = {
    "_initialized": ["inited"],
    "cluster_usage": ["cluster_size"],
    "embedding_sum": ["embed_avg", "embed_sum"],
}


class Tensors(Protocol):
    """Float tensors, by the names of shapes.py."""

    path: Path

    def __getitem__(self, name: str) -> torch.Tensor: ...


class TensorFile:
    """A safetensors file that holds exactly `shapes`, in either of Kyutai's spellings.

    Tensors are asked for by the names that today's `moshi` package saves.
    """

    def __init__(self, path: Path, shapes: Shapes) -> None:
        self.path = path
        stored = read_header(path)
        # Our name -> the stored name, and our rows of it.
        self._places: dict[str, tuple[str, slice]] = {}
        expected: Shapes = {}
        for name, (rows, *rest) in shapes.items():
            key = stored_name(name, stored) or name
            # The older spelling stacks the depth steps, which come in order.
            start = expected[key][0] if key in expected else 0
            self._places[name] = (key, slice(start, start + rows))
            expected[key] = (start + rows, *rest)
        _check(path, stored, expected)

    def __getitem__(self, name: str) -> torch.Tensor:
        key, rows = self._places[name]
        # Mapped anew each time, so that pages already read leave our memory.
        with safe_open(self.path, "pt") as file:
            tensor = file.get_tensor(key)[rows].to(torch.float32, copy=True)
        if not tensor.sum().isfinite():
            raise MoshiError(f"{self.path}: tensor {key} holds NaN or infinity")
        return tensor


def stored_name(name: str, stored: Container[str]) -> str | None:
    # A layer that is wrapped for LoRA keeps its own weight one level down.
    wrapped = re.sub(r"\.weight$", ".frozen_W.weight", name)
    return next(
        (key for key in (*_old_names(name), name, wrapped) if key in stored), None
    )


def interleave_halves(rows: torch.Tensor, head_dim: int) -> torch.Tensor:
    """Query or key rows made for half-split RoPE, in the order for interleaved RoPE."""
    return rows.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def _old_names(name: str) -> list[str]:
    if match := _PROJECTION.fullmatch(name):
        return [match[1] + match[2], f"{match[1]}_{match[2][1:]}"]
    owner, _, leaf = name.rpartition(".")
    return [f"{owner}.{old}" for old in _OLD_CODEBOOK_NAMES.get(leaf, [])]


def read_header(path: Path) -> dict[str, tuple[tuple[int, ...], str]]:
    try:
        with safe_open(path, "pt") as file:
            slices = {key: file.get_slice(key) for key in file.keys()}
            return {k: (tuple(s.get_shape()), s.get_dtype()) for k, s in slices.items()}
    except SafetensorError as error:
        with path.open("rb") as raw:
            start = raw.read(16)
        for marks, kind in _OTHER_FORMATS:
            # A safetensors header starts with a length, which can be any bytes.
            if start.startswith(marks) and start[7:9] != b"\0{":
                raise MoshiError(
                    f"{path} is {kind}; give the model's .safetensors file"
                ) from error
        raise MoshiError(
            f"{path} is not a whole safetensors file ({error}); download it again"
        ) from error


def _check(
    path: Path, stored: dict[str, tuple[tuple[int, ...], str]], expected: Shapes
) -> None:
    missing = [key for key in expected if key not in stored]
    extra = [key for key in stored if key not in expected]
    if layout := _foreign_layout(extra):
        raise MoshiError(
            f"{path} is in {layout}; use the model's -pytorch-bf16 repository"
        )
    problems = [
        f"{kind} tensor {keys[0]}" + (f" and {len(keys) - 1} more" if keys[1:] else "")
        for kind, keys in (("missing", missing), ("unexpected", extra))
        if keys
    ]
    if problems:
        raise MoshiError(f"{path} does not match its config: {'; '.join(problems)}")
    for key, (shape, dtype) in stored.items():
        if shape != expected[key]:
            raise MoshiError(
                f"{path}: tensor {key} has shape {list(shape)}, "
                f"but the config implies {list(expected[key])}"
            )
        if dtype not in _FLOATS:
            raise MoshiError(f"{path}: tensor {key} is {dtype}, not a float type")


def _foreign_layout(keys: list[str]) -> str | None:
    for mark, layout in (
        ("weight_scb", "the q8 layout"),
        ("depformer.slices.", "the MLX layout"),
        ("depformer.0.", "the Rust (candle) layout"),
        ("self_attn.q_proj.", "the transformers layout"),
    ):
        if any(mark in key for key in keys):
            return layout
    return None
