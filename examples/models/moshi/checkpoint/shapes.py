# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The tensors that a config implies, by the names that today's `moshi` package saves."""

from ..modules.config import LMConfig, MimiConfig, TransformerConfig
from ..modules.seanet import decoder_layout, encoder_layout

Shapes = dict[str, tuple[int, ...]]

CONDITIONERS = "condition_provider.conditioners"


def lm_shapes(config: LMConfig) -> Shapes:
    dim = config.temporal.dim
    shapes = _table_shapes("text_emb", config.text_card, dim, None, config.demuxed)
    shapes["text_linear.weight"] = (config.text_logits, dim)
    shapes["out_norm.alpha"] = (1, 1, dim)
    for stream in range(config.n_q):
        shapes |= _table_shapes(f"emb.{stream}", config.card, dim)
    for head in range(config.extra_heads):
        shapes[f"extra_heads.{head}.weight"] = (config.extra_heads_dim, dim)
    shapes |= _layer_shapes("transformer", config.temporal, ["gating"])
    if config.depth:
        shapes |= _depth_shapes(config, config.depth)
    if config.idle_depth_dim is not None:
        shapes["depformer_in.0.weight"] = (config.idle_depth_dim, dim)

    widths = {table.name: table.dim for table in config.conditioners}
    for table in config.conditioners:
        shapes[f"{CONDITIONERS}.{table.name}.embed.weight"] = (
            table.n_bins + 1,
            table.dim,
        )
    if config.voice:
        widths["speaker_wavs"] = config.voice.dim
        for layer in (
            f"transformer.layers.{i}" for i in range(config.temporal.num_layers)
        ):
            shapes |= _attention_shapes(f"{layer}.cross_attention", 0, config.temporal)
            shapes |= _layer_norm_shapes(f"{layer}.norm_cross", dim)
    for name, width in widths.items():
        shapes[f"{CONDITIONERS}.{name}.output_proj.weight"] = (dim, width)
        shapes[f"{CONDITIONERS}.{name}.learnt_padding"] = (1, 1, dim)
    return shapes


def _depth_shapes(config: LMConfig, depth: TransformerConfig) -> Shapes:
    sets = range(max(config.schedule) + 1)
    shapes = _layer_shapes("depformer", depth, [f"gating.{i}" for i in sets])
    for index in sets:
        shapes[f"depformer_in.{index}.weight"] = (depth.dim, config.temporal.dim)
    shapes |= _table_shapes(
        "depformer_text_emb",
        config.text_card,
        depth.dim,
        config.low_rank,
        config.demuxed,
    )
    for step in range(len(config.schedule)):
        shapes[f"linears.{step}.weight"] = (config.card, depth.dim)
        if step:
            shapes |= _table_shapes(
                f"depformer_emb.{step - 1}", config.card, depth.dim, config.low_rank
            )
        if config.depth_norm:
            shapes |= _layer_norm_shapes(f"depformer_norms.{step}", depth.dim)
    return shapes


def _table_shapes(
    name: str, card: int, dim: int, rank: int | None = None, demuxed: bool = False
) -> Shapes:
    maps = ["low_rank"] * bool(rank) + ["out1", "out2"] * demuxed
    shapes: Shapes = {f"{name}.{part}.weight": (dim, rank or dim) for part in maps}
    return shapes | {f"{name}.weight": (card + 1, rank or dim)}


def _layer_shapes(name: str, sizes: TransformerConfig, gatings: list[str]) -> Shapes:
    shapes: Shapes = {}
    for layer in (f"{name}.layers.{i}" for i in range(sizes.num_layers)):
        shapes[f"{layer}.norm1.alpha"] = (1, 1, sizes.dim)
        shapes[f"{layer}.norm2.alpha"] = (1, 1, sizes.dim)
        for index, gating in enumerate(gatings):
            shapes |= _attention_shapes(f"{layer}.self_attn", index, sizes)
            shapes[f"{layer}.{gating}.linear_in.weight"] = (
                2 * sizes.hidden_dim,
                sizes.dim,
            )
            shapes[f"{layer}.{gating}.linear_out.weight"] = (
                sizes.dim,
                sizes.hidden_dim,
            )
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
            shapes |= _attention_shapes(f"{layer}.self_attn", 0, config.transformer)
            shapes[f"{layer}.linear1.weight"] = (hidden, dim)
            shapes[f"{layer}.linear2.weight"] = (dim, hidden)
            for n in (1, 2):
                shapes |= _layer_norm_shapes(f"{layer}.norm{n}", dim)
                if config.layer_scales:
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


def _attention_shapes(name: str, index: int, sizes: TransformerConfig) -> Shapes:
    rows = sizes.dim + 2 * sizes.kv_heads * sizes.head_dim
    return {
        f"{name}.in_projs.{index}.weight": (rows, sizes.dim),
        f"{name}.out_projs.{index}.weight": (sizes.dim, sizes.dim),
    }


def _layer_norm_shapes(name: str, dim: int) -> Shapes:
    return {f"{name}.weight": (dim,), f"{name}.bias": (dim,)}
