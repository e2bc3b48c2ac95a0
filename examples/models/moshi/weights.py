# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds our modules and fills them from Kyutai's tensors, renamed and reshaped."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from .checkpoint import Checkpoint
from .config import MimiConfig
from .mimi import MimiDecoder, MimiEncoder, downsample_spec
from .model import DepthStep, InputEmbedding, TemporalTransformer
from .seanet import ConvSpec, conv_as_linear, decoder_layout, encoder_layout
from .tensors import TensorFile, codebook_name

M = TypeVar("M", bound=nn.Module)
Named = Iterator[tuple[str, Tensor]]

_END_OF_TEXT, _PAD = 2, 3


def load_embedding(checkpoint: Checkpoint) -> InputEmbedding:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm

    def tensors() -> Named:
        text = file["text_emb.weight"]
        if checkpoint.config.model_type == "hibiki":
            # An end of text that comes too early must read back as padding.
            text[_END_OF_TEXT] = text[_PAD]
        audio = [file[f"emb.{stream}.weight"] for stream in range(config.n_q)]
        yield "embedding.table.weight", _joined_tables([text, *audio])
        condition = torch.zeros(config.temporal.dim)
        if table := config.conditioner:
            name = f"condition_provider.conditioners.{table.name}"
            row = file[f"{name}.embed.weight"][table.index]
            condition = file[f"{name}.output_proj.weight"] @ row
        yield "condition", condition.view(1, 1, -1)

    return _build(lambda: InputEmbedding(config), tensors())


def load_temporal(checkpoint: Checkpoint, layers: range) -> TemporalTransformer:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm

    def tensors() -> Named:
        for ours, theirs in enumerate(layers):
            yield from _block(file, ours, f"transformer.layers.{theirs}", 0, "gating")
        if layers.stop == config.temporal.num_layers:
            yield "transformer.norm.weight", file["out_norm.alpha"].flatten()
            yield "text_head.weight", file["text_linear.weight"]

    return _build(lambda: TemporalTransformer(config, layers), tensors())


def load_depth_step(checkpoint: Checkpoint, step: int) -> DepthStep:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm

    def tensors() -> Named:
        table = f"depformer_emb.{step - 1}" if step else "depformer_text_emb"
        yield "embedding.table.weight", _joined_tables([file[f"{table}.weight"]])
        yield "project.weight", file[f"depformer_in.{step}.weight"]
        for i in range(config.depth.num_layers):
            yield from _block(file, i, f"depformer.layers.{i}", step, f"gating.{step}")
        yield "head.weight", file[f"linears.{step}.weight"]

    return _build(lambda: DepthStep(config, step), tensors())


def load_encoder(file: TensorFile, config: MimiConfig, codebooks: int) -> MimiEncoder:
    def tensors() -> Named:
        yield from _seanet(file, encoder_layout(config))
        yield from _codec_transformer(file, config, "encoder")
        spec = downsample_spec(config)
        yield (
            "downsample.linear.weight",
            conv_as_linear(spec, file[f"{spec.name}.weight"]),
        )
        yield from _projections(file, "input_proj")
        for index in range(codebooks):
            vectors = _code_vectors(file, index)
            yield f"codebooks.{index}.vectors.weight", vectors
            yield f"codebooks.{index}.scores.weight", vectors.clone()
            yield f"codebooks.{index}.scores.bias", -0.5 * vectors.square().sum(1)

    return _build(lambda: MimiEncoder(config, codebooks), tensors())


def load_decoder(file: TensorFile, config: MimiConfig, codebooks: int) -> MimiDecoder:
    def tensors() -> Named:
        vectors = [_code_vectors(file, index) for index in range(codebooks)]
        yield "vectors.weight", torch.cat(vectors)
        yield from _projections(file, "output_proj")
        gains = file["upsample.convtr.convtr.convtr.weight"].permute(1, 2, 0)
        yield from zip(
            ("upsample_now", "upsample_past"), gains.chunk(2, 1), strict=True
        )
        yield from _codec_transformer(file, config, "decoder")
        yield from _seanet(file, decoder_layout(config))

    return _build(lambda: MimiDecoder(config, codebooks), tensors())


def _build(make: Callable[[], M], tensors: Named) -> M:
    with torch.device("meta"):
        module = make()
    state = {name: _standalone(tensor) for name, tensor in tensors}
    module.load_state_dict(state, strict=True, assign=True)
    return module.requires_grad_(False).eval()


def _standalone(tensor: Tensor) -> Tensor:
    """ExecuTorch serializes the whole storage behind a view."""
    whole = (
        tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
    )
    return tensor if whole else tensor.clone(memory_format=torch.contiguous_format)


def _joined_tables(tables: Sequence[Tensor]) -> Tensor:
    zeros = torch.zeros(1, tables[0].shape[1])
    return torch.cat([part for table in tables for part in (zeros, table)])


def _block(file: TensorFile, index: int, theirs: str, step: int, gating: str) -> Named:
    ours = f"transformer.layers.{index}"
    yield f"{ours}.attention_norm.weight", file[f"{theirs}.norm1.alpha"].flatten()
    yield from _queries_keys_values(file, ours, theirs, step)
    yield (
        f"{ours}.attention.wo.weight",
        file[f"{theirs}.self_attn.out_projs.{step}.weight"],
    )
    yield f"{ours}.ffn_norm.weight", file[f"{theirs}.norm2.alpha"].flatten()
    gate, up = file[f"{theirs}.{gating}.linear_in.weight"].chunk(2)
    yield f"{ours}.feed_forward.w1.weight", gate
    yield f"{ours}.feed_forward.w3.weight", up
    yield f"{ours}.feed_forward.w2.weight", file[f"{theirs}.{gating}.linear_out.weight"]


def _queries_keys_values(file: TensorFile, ours: str, theirs: str, step: int) -> Named:
    parts = file[f"{theirs}.self_attn.in_projs.{step}.weight"].chunk(3)
    for name, part in zip(("wq", "wk", "wv"), parts, strict=True):
        yield f"{ours}.attention.{name}.weight", part


def _codec_transformer(file: TensorFile, config: MimiConfig, side: str) -> Named:
    for index in range(config.transformer.num_layers):
        ours = f"transformer.layers.{index}"
        theirs = f"{side}_transformer.transformer.layers.{index}"
        for kind in ("weight", "bias"):
            yield f"{ours}.attention_norm.{kind}", file[f"{theirs}.norm1.{kind}"]
            yield f"{ours}.ffn_norm.{kind}", file[f"{theirs}.norm2.{kind}"]
        yield from _queries_keys_values(file, ours, theirs, 0)
        yield f"{ours}.expand.weight", file[f"{theirs}.linear1.weight"]
        for name, matrix, scale in (
            ("attention.wo", "self_attn.out_projs.0", "layer_scale_1"),
            ("contract", "linear2", "layer_scale_2"),
        ):
            gain = file[f"{theirs}.{scale}.scale"][:, None]
            yield f"{ours}.{name}.weight", gain * file[f"{theirs}.{matrix}.weight"]


def _seanet(file: TensorFile, layout: Sequence[ConvSpec]) -> Named:
    for index, spec in enumerate(layout):
        ours = f"seanet.convs.{index}.linear"
        yield f"{ours}.weight", conv_as_linear(spec, file[f"{spec.name}.weight"])
        yield f"{ours}.bias", file[f"{spec.name}.bias"].repeat(spec.up)


def _projections(file: TensorFile, name: str) -> Named:
    for ours, theirs in (("semantic", "rvq_first"), ("acoustic", "rvq_rest")):
        yield f"{ours}.weight", file[f"quantizer.{theirs}.{name}.weight"].squeeze(2)


def _code_vectors(file: TensorFile, index: int) -> Tensor:
    name = codebook_name(index)
    usage = file[f"{name}.cluster_usage"].clamp(min=1e-5)
    return file[f"{name}.embedding_sum"] / usage[:, None]
