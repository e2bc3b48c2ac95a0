# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds the codec's modules and fills them from Kyutai's tensors."""

from collections.abc import Sequence

from torch import Tensor

from ..mimi import MimiDecoder, MimiEncoder, downsample_spec
from ..modules.config import MimiConfig
from ..modules.seanet import ConvSpec, conv_as_linear, decoder_layout, encoder_layout
from .loading import Named, build, joined_tables, queries_keys_values
from .shapes import codebook_name
from .tensors import Tensors


def load_encoder(file: Tensors, config: MimiConfig, codebooks: int) -> MimiEncoder:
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

    return build(lambda: MimiEncoder(config, codebooks), tensors())


def load_decoder(file: Tensors, config: MimiConfig, codebooks: int) -> MimiDecoder:
    def tensors() -> Named:
        vectors = [_code_vectors(file, index) for index in range(codebooks)]
        yield "vectors.weight", joined_tables(vectors)
        yield from _projections(file, "output_proj")
        gains = file["upsample.convtr.convtr.convtr.weight"].permute(1, 2, 0)
        yield from zip(
            ("upsample_now", "upsample_past"), gains.chunk(2, 1), strict=True
        )
        yield from _codec_transformer(file, config, "decoder")
        yield from _seanet(file, decoder_layout(config))

    return build(lambda: MimiDecoder(config, codebooks), tensors())


def _codec_transformer(file: Tensors, config: MimiConfig, side: str) -> Named:
    for index in range(config.transformer.num_layers):
        ours = f"transformer.layers.{index}"
        theirs = f"{side}_transformer.transformer.layers.{index}"
        for kind in ("weight", "bias"):
            yield f"{ours}.attention_norm.{kind}", file[f"{theirs}.norm1.{kind}"]
            yield f"{ours}.ffn_norm.{kind}", file[f"{theirs}.norm2.{kind}"]
        fused = file[f"{theirs}.self_attn.in_projs.0.weight"]
        yield from queries_keys_values(ours, fused, config.transformer)
        yield f"{ours}.expand.weight", file[f"{theirs}.linear1.weight"]
        for name, matrix, scale in (
            ("attention.wo", "self_attn.out_projs.0", "layer_scale_1"),
            ("contract", "linear2", "layer_scale_2"),
        ):
            weight = file[f"{theirs}.{matrix}.weight"]
            if config.layer_scales:
                weight = file[f"{theirs}.{scale}.scale"][:, None] * weight
            yield f"{ours}.{name}.weight", weight


def _seanet(file: Tensors, layout: Sequence[ConvSpec]) -> Named:
    for index, spec in enumerate(layout):
        ours = f"seanet.convs.{index}.linear"
        yield f"{ours}.weight", conv_as_linear(spec, file[f"{spec.name}.weight"])
        yield f"{ours}.bias", file[f"{spec.name}.bias"].repeat(spec.up)


def _projections(file: Tensors, name: str) -> Named:
    for ours, theirs in (("semantic", "rvq_first"), ("acoustic", "rvq_rest")):
        yield f"{ours}.weight", file[f"quantizer.{theirs}.{name}.weight"].squeeze(2)


def _code_vectors(file: Tensors, index: int) -> Tensor:
    name = codebook_name(index)
    usage = file[f"{name}.cluster_usage"].clamp(min=1e-5)
    return file[f"{name}.embedding_sum"] / usage[:, None]
