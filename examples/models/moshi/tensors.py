# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The tensors that a config implies, and a file held strictly to them."""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from .config import LMConfig, MimiConfig
from .errors import MoshiError
from .seanet import decoder_layout, encoder_layout

Shapes = dict[str, tuple[int, ...]]

_FLOATS = ("BF16", "F16", "F32", "F64")
_PROJECTION = re.compile(r"(.*\.(?:in|out)_proj)s\.(\d+)\.weight")
_OLD_CODEBOOK_NAMES = {
    "_initialized": ["inited"],
    "cluster_usage": ["cluster_size"],
    "embedding_sum": ["embed_avg", "embed_sum"],
}


def lm_shapes(config: LMConfig) -> Shapes:
    dim, depth_dim = config.temporal.dim, config.depth.dim
    shapes: Shapes = {
        "text_emb.weight": (config.text_card + 1, dim),
        "text_linear.weight": (config.text_card, dim),
        "out_norm.alpha": (1, 1, dim),
        "depformer_text_emb.weight": (config.text_card + 1, depth_dim),
    }
    for stream in range(config.n_q):
        shapes[f"emb.{stream}.weight"] = (config.card + 1, dim)
    for step in range(config.dep_q):
        shapes[f"depformer_in.{step}.weight"] = (depth_dim, dim)
        shapes[f"linears.{step}.weight"] = (config.card, depth_dim)
        if step:
            shapes[f"depformer_emb.{step - 1}.weight"] = (config.card + 1, depth_dim)
    for name, sizes, gatings in (
        ("transformer", config.temporal, ["gating"]),
        ("depformer", config.depth, [f"gating.{i}" for i in range(config.dep_q)]),
    ):
        width, hidden = sizes.dim, sizes.hidden_dim
        for layer in (f"{name}.layers.{i}" for i in range(sizes.num_layers)):
            shapes[f"{layer}.norm1.alpha"] = (1, 1, width)
            shapes[f"{layer}.norm2.alpha"] = (1, 1, width)
            for step, gating in enumerate(gatings):
                shapes |= _attention_shapes(layer, step, width)
                shapes[f"{layer}.{gating}.linear_in.weight"] = (2 * hidden, width)
                shapes[f"{layer}.{gating}.linear_out.weight"] = (width, hidden)
    if table := config.conditioner:
        name = f"condition_provider.conditioners.{table.name}"
        shapes[f"{name}.embed.weight"] = (table.n_bins + 1, table.dim)
        shapes[f"{name}.output_proj.weight"] = (dim, table.dim)
        shapes[f"{name}.learnt_padding"] = (1, 1, dim)
    return shapes


def mimi_shapes(config: MimiConfig) -> Shapes:
    dim, hidden = config.dim, config.transformer.hidden_dim
    taps = 2 * config.tokens_per_frame
    shapes: Shapes = {
        "downsample.conv.conv.conv.weight": (dim, dim, taps),
        "upsample.convtr.convtr.convtr.weight": (dim, 1, taps),
    }
    for conv in encoder_layout(config) + decoder_layout(config):
        channels = (
            (conv.inputs, conv.outputs) if conv.up > 1 else (conv.outputs, conv.inputs)
        )
        shapes[f"{conv.name}.weight"] = (*channels, conv.kernel)
        shapes[f"{conv.name}.bias"] = (conv.outputs,)
    for side in ("encoder", "decoder"):
        for i in range(config.transformer.num_layers):
            layer = f"{side}_transformer.transformer.layers.{i}"
            shapes |= _attention_shapes(layer, 0, dim)
            shapes[f"{layer}.linear1.weight"] = (hidden, dim)
            shapes[f"{layer}.linear2.weight"] = (dim, hidden)
            for n in (1, 2):
                shapes[f"{layer}.norm{n}.weight"] = (dim,)
                shapes[f"{layer}.norm{n}.bias"] = (dim,)
                shapes[f"{layer}.layer_scale_{n}.scale"] = (dim,)
    for group in ("quantizer.rvq_first", "quantizer.rvq_rest"):
        shapes[f"{group}.input_proj.weight"] = (config.codebook_dim, dim, 1)
        shapes[f"{group}.output_proj.weight"] = (dim, config.codebook_dim, 1)
    for codebook in map(codebook_name, range(config.n_q)):
        shapes[f"{codebook}._initialized"] = (1,)
        shapes[f"{codebook}.cluster_usage"] = (config.bins,)
        shapes[f"{codebook}.embedding_sum"] = (config.bins, config.codebook_dim)
    return shapes


def codebook_name(index: int) -> str:
    group, layer = ("rvq_rest", index - 1) if index else ("rvq_first", 0)
    return f"quantizer.{group}.vq.layers.{layer}._codebook"


def _attention_shapes(layer: str, step: int, dim: int) -> Shapes:
    return {
        f"{layer}.self_attn.in_projs.{step}.weight": (3 * dim, dim),
        f"{layer}.self_attn.out_projs.{step}.weight": (dim, dim),
    }


class TensorFile:
    """A safetensors file that holds exactly `shapes`, in either of Kyutai's spellings.

    Tensors are asked for by the names that today's `moshi` package saves.
    """

    def __init__(self, path: Path, shapes: Shapes) -> None:
        self.path = path
        stored = _read_header(path)
        # Our name -> the stored name, and our rows of it.
        self._places: dict[str, tuple[str, slice]] = {}
        expected: Shapes = {}
        for name, (rows, *rest) in shapes.items():
            key = next((old for old in _old_names(name) if old in stored), name)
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


def _old_names(name: str) -> list[str]:
    if match := _PROJECTION.fullmatch(name):
        return [f"{match[1]}_weight", f"{match[1]}.weight"]
    owner, _, leaf = name.rpartition(".")
    return [f"{owner}.{old}" for old in _OLD_CODEBOOK_NAMES.get(leaf, [])]


def _read_header(path: Path) -> dict[str, tuple[tuple[int, ...], str]]:
    try:
        with safe_open(path, "pt") as file:
            slices = {key: file.get_slice(key) for key in file.keys()}
            return {k: (tuple(s.get_shape()), s.get_dtype()) for k, s in slices.items()}
    except SafetensorError as error:
        with path.open("rb") as raw:
            pointer = raw.read(64).startswith(b"version https://git-lfs")
        if pointer:
            raise MoshiError(
                f"{path} is a Git LFS pointer; run `git lfs pull`"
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
