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
from .loading import State, build, joined_tables, layer_norm, queries_keys_values
from .shapes import codebook_name
from .tensors import Tensors


def load_encoder(file: Tensors, config: MimiConfig, codebooks: int) -> MimiEncoder:
    state = _seanet(file, encoder_layout(config)) | _projections(file, "input_proj")
    state |= _codec_transformer(file, config, "encoder")
    spec = downsample_spec(config)
    weight = file[f"{spec.name}.weight"]
    state["downsample.linear.weight"] = conv_as_linear(spec, weight)
    for index in range(codebooks):
        vectors = _code_vectors(file, index)
        state[f"codebooks.{index}.vectors.weight"] = vectors
        state[f"codebooks.{index}.scores.weight"] = vectors.clone()
        state[f"codebooks.{index}.scores.bias"] = -0.5 * vectors.square().sum(1)
    return build(lambda: MimiEncoder(config, codebooks), state)


def load_decoder(file: Tensors, config: MimiConfig, codebooks: int) -> MimiDecoder:
    state = _seanet(file, decoder_layout(config)) | _projections(file, "output_proj")
    state |= _codec_transformer(file, config, "decoder")
    vectors = [_code_vectors(file, index) for index in range(codebooks)]
    state["vectors.weight"] = joined_tables(vectors)
    gains = file["upsample.convtr.convtr.convtr.weight"].permute(1, 2, 0)
    state["upsample_now"], state["upsample_past"] = gains.chunk(2, 1)
    return build(lambda: MimiDecoder(config, codebooks), state)


def _codec_transformer(file: Tensors, config: MimiConfig, side: str) -> State:
    state: State = {}
    for index in range(config.transformer.num_layers):
        ours = f"transformer.layers.{index}"
        theirs = f"{side}_transformer.transformer.layers.{index}"
        state |= layer_norm(file, f"{ours}.attention_norm", f"{theirs}.norm1")
        state |= layer_norm(file, f"{ours}.ffn_norm", f"{theirs}.norm2")
        fused = file[f"{theirs}.self_attn.in_projs.0.weight"]
        state |= queries_keys_values(ours, fused, config.transformer)
        state[f"{ours}.expand.weight"] = file[f"{theirs}.linear1.weight"]
        for name, matrix, scale in (
            ("attention.wo", "self_attn.out_projs.0", "layer_scale_1"),
            ("contract", "linear2", "layer_scale_2"),
        ):
            weight = file[f"{theirs}.{matrix}.weight"]
            if config.layer_scales:
                weight = file[f"{theirs}.{scale}.scale"][:, None] * weight
            state[f"{ours}.{name}.weight"] = weight
    return state


def _seanet(file: Tensors, layout: Sequence[ConvSpec]) -> State:
    state = {}
    for index, spec in enumerate(layout):
        ours = f"seanet.convs.{index}.linear"
        state[f"{ours}.weight"] = conv_as_linear(spec, file[f"{spec.name}.weight"])
        state[f"{ours}.bias"] = file[f"{spec.name}.bias"].repeat(spec.up)
    return state


def _projections(file: Tensors, name: str) -> State:
    return {
        "semantic.weight": file[f"quantizer.rvq_first.{name}.weight"].squeeze(2),
        "acoustic.weight": file[f"quantizer.rvq_rest.{name}.weight"].squeeze(2),
    }


def _code_vectors(file: Tensors, index: int) -> Tensor:
    name = codebook_name(index)
    usage = file[f"{name}.cluster_usage"].clamp(min=1e-5)
    return file[f"{name}.embedding_sum"] / usage[:, None]
