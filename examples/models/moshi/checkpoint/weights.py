# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds the language model's modules and fills them from Kyutai's tensors."""

import torch
from torch import Tensor

from ..model import (
    DepthHead,
    DepthStep,
    DepthTransformer,
    InputEmbedding,
    SummedEmbedding,
    TemporalTransformer,
    VoicedTransformer,
    depth_embedding,
)
from ..modules.config import END_OF_TURN_HEAD, Conditioner, LMConfig, TransformerConfig
from ..modules.voice_model import VoiceProjection
from .loading import Named, build, joined_tables, queries_keys_values
from .reader import Checkpoint
from .shapes import CONDITIONERS
from .tensors import Tensors

_END_OF_TEXT, _PAD = 2, 3


def load_embedding(checkpoint: Checkpoint) -> InputEmbedding:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm

    def tensors() -> Named:
        text = _tables(file, "text_emb", _text_maps(config))
        if checkpoint.config.model_type == "hibiki":
            # An end of text that comes too early must read back as padding.
            text[0][_END_OF_TEXT] = text[0][_PAD]
        audio = [file[f"emb.{stream}.weight"] for stream in range(config.n_q)]
        yield "embedding.table.weight", joined_tables([*text, *audio])
        yield "conditions", _conditions(checkpoint)

    return build(lambda: InputEmbedding(config), tensors())


def _conditions(checkpoint: Checkpoint) -> Tensor:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm
    wanted: dict[str, str] = {"description": "very_good", "control": "ok"}
    rows = [wanted | {"cfg": value} for value in config.distilled_strengths]
    rows = rows or [wanted, {"description": "very_bad"}][: config.batch]

    def vector(table: Conditioner, value: str | None) -> Tensor:
        name = f"{CONDITIONERS}.{table.name}"
        if value is None:
            return file[f"{name}.learnt_padding"].flatten()
        row = file[f"{name}.embed.weight"][table.values.index(value)]
        return file[f"{name}.output_proj.weight"] @ row

    conditions = torch.zeros(len(rows), config.temporal.dim)
    for index, row in enumerate(rows):
        for table in config.conditioners:
            if table.summed:
                conditions[index] += vector(table, row.get(table.name))
    return conditions


def load_temporal(checkpoint: Checkpoint, layers: range) -> TemporalTransformer:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm

    def tensors() -> Named:
        for index, layer in enumerate(layers):
            ours, theirs = f"transformer.layers.{index}", f"transformer.layers.{layer}"
            yield from _block(file, config.temporal, ours, theirs, None)
            if config.voice:
                fused = file[f"{theirs}.cross_attention.in_projs.0.weight"]
                yield f"{ours}.cross_attention.wq.weight", fused.chunk(3)[0]
                yield (
                    f"{ours}.cross_attention.wo.weight",
                    file[f"{theirs}.cross_attention.out_projs.0.weight"],
                )
                yield from _layer_norm(
                    file, f"{ours}.cross_norm", f"{theirs}.norm_cross"
                )
        if layers.stop == config.temporal.num_layers:
            yield "transformer.norm.weight", file["out_norm.alpha"].flatten()
            yield "heads.text.weight", file["text_linear.weight"]
            if config.has_end_of_turn:
                yield (
                    "heads.turn.weight",
                    file[f"extra_heads.{END_OF_TURN_HEAD}.weight"],
                )

    kind = VoicedTransformer if config.voice else TemporalTransformer
    return build(lambda: kind(config, layers), tensors())


def load_voice_projection(checkpoint: Checkpoint) -> VoiceProjection:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm
    sizes, voice = config.temporal, config.voice
    assert voice

    def tensors() -> Named:
        yield "project.weight", file[f"{CONDITIONERS}.speaker_wavs.output_proj.weight"]
        yield "padding", file[f"{CONDITIONERS}.speaker_wavs.learnt_padding"]
        names = (
            f"transformer.layers.{i}.cross_attention.in_projs.0.weight"
            for i in range(sizes.num_layers)
        )
        yield (
            "keys_values.weight",
            torch.cat([file[name][sizes.dim :] for name in names]),
        )

    return build(lambda: VoiceProjection(sizes, voice), tensors())


def load_depth_embedding(checkpoint: Checkpoint, step: int) -> SummedEmbedding:
    config = checkpoint.config.lm
    name = f"depformer_emb.{step - 1}" if step else "depformer_text_emb"
    maps = [] if step else _text_maps(config)
    tables = _tables(
        checkpoint.lm_tensors, name, maps or ["low_rank"] * bool(config.low_rank)
    )
    return build(
        lambda: depth_embedding(config, step),
        iter([("table.weight", joined_tables(tables))]),
    )


def load_depth_transformer(checkpoint: Checkpoint, step: int) -> DepthTransformer:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm
    weight_set = config.schedule[step]

    def tensors() -> Named:
        assert config.depth
        yield "project.weight", file[f"depformer_in.{weight_set}.weight"]
        for i in range(config.depth.num_layers):
            ours, theirs = f"transformer.layers.{i}", f"depformer.layers.{i}"
            yield from _block(file, config.depth, ours, theirs, weight_set)

    return build(lambda: DepthTransformer(config), tensors())


def load_depth_head(checkpoint: Checkpoint, step: int) -> DepthHead:
    file, config = checkpoint.lm_tensors, checkpoint.config.lm

    def tensors() -> Named:
        yield "linear.weight", file[f"linears.{step}.weight"]
        if config.depth_norm:
            yield from _layer_norm(file, "norm", f"depformer_norms.{step}")

    return build(lambda: DepthHead(config), tensors())


def load_depth_step(checkpoint: Checkpoint, step: int) -> DepthStep:
    return DepthStep(
        load_depth_embedding(checkpoint, step),
        load_depth_transformer(checkpoint, step),
        load_depth_head(checkpoint, step),
    ).eval()


def _text_maps(config: LMConfig) -> list[str]:
    return ["out1", "out2"][: config.text_streams] if config.demuxed else []


def _tables(file: Tensors, name: str, maps: list[str]) -> list[Tensor]:
    """A table for each stream, multiplied out so that a token costs one look-up."""
    table = file[f"{name}.weight"]
    return [table @ file[f"{name}.{part}.weight"].T for part in maps] or [table]


def _layer_norm(file: Tensors, ours: str, theirs: str) -> Named:
    for kind in ("weight", "bias"):
        yield f"{ours}.{kind}", file[f"{theirs}.{kind}"]


def _block(
    file: Tensors,
    sizes: TransformerConfig,
    ours: str,
    theirs: str,
    weight_set: int | None,
) -> Named:
    index = weight_set or 0
    gating = "gating" if weight_set is None else f"gating.{weight_set}"
    yield f"{ours}.attention_norm.weight", file[f"{theirs}.norm1.alpha"].flatten()
    fused = file[f"{theirs}.self_attn.in_projs.{index}.weight"]
    yield from queries_keys_values(ours, fused, sizes)
    yield (
        f"{ours}.attention.wo.weight",
        file[f"{theirs}.self_attn.out_projs.{index}.weight"],
    )
    yield f"{ours}.ffn_norm.weight", file[f"{theirs}.norm2.alpha"].flatten()
    gate, up = file[f"{theirs}.{gating}.linear_in.weight"].chunk(2)
    yield f"{ours}.feed_forward.w1.weight", gate
    yield f"{ours}.feed_forward.w3.weight", up
    yield f"{ours}.feed_forward.w2.weight", file[f"{theirs}.{gating}.linear_out.weight"]
