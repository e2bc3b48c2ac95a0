# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The codec's config file in, validated: Kyutai's, or that of transformers' layout."""

import math

from ..common.limits import MAX_CODEBOOKS, MAX_CONTEXT, MAX_TOKENS_PER_STEP
from ..modules.config import MimiConfig, TransformerConfig
from .fields import Fields, read_heads, read_plain_layers


def parse_mimi_config(fields: Fields) -> MimiConfig:
    fields.ignore("channels")  # the SEANet's own is the one that counts
    sample_rate = fields.integer("sample_rate")
    frame_size = sample_rate / fields.number("frame_rate", low=1)

    seanet = fields.section("seanet")
    seanet.choice("channels", [1], 1)
    seanet.require("causal", True)
    seanet.choice("activation", ["ELU"], "ELU")
    seanet.choice("norm", ["none"], "none")
    seanet.choice("pad_mode", ["constant"], "reflect")
    seanet.require("true_skip", True, True)
    seanet.choice("activation_params", [{}, {"alpha": 1}], {})
    seanet.ignore("disable_norm_outer_blocks", "norm_params", "mask_position")
    seanet.choice("mask_fn", [None], None)
    dim = seanet.integer("dimension", 128)
    ratios = (
        seanet.integers("ratios", 2, 64) if "ratios" in seanet.keys() else (8, 5, 4, 2)
    )
    tokens = frame_size / math.prod(ratios)
    if tokens not in range(2, MAX_TOKENS_PER_STEP + 1):
        fields.fail(
            "frame_rate",
            f"must give frames of 2 to {MAX_TOKENS_PER_STEP} times "
            f"the hop of seanet.ratios, which is {math.prod(ratios)} samples",
        )

    quantizer = fields.section("quantizer")
    codebook_dim = quantizer.integer("dimension", 128)
    for key in ("input_dimension", "output_dimension"):
        quantizer.drop_empty(key)
        quantizer.choice(key, [dim], codebook_dim)
    quantizer.choice("n_q_semantic", [1], 1)
    # These act only in training.
    quantizer.ignore("decay", "q_dropout", "no_quantization_rate")
    quantizer.ignore("threshold_usage_ratio", "replaced_usage_ratio")

    n_filters = seanet.integer("n_filters", 32)
    blocks = seanet.integer("n_residual_layers", 3, low=0, high=8)
    if blocks < 2:
        seanet.ignore("dilation_base")
    layers = fields.section("transformer")
    config = MimiConfig(
        sample_rate=sample_rate,
        frame_size=int(frame_size),
        n_filters=n_filters,
        ratios=ratios,
        n_residual_layers=blocks,
        dilation_base=seanet.integer("dilation_base", 2, high=8),
        compress=seanet.integer("compress", 2, high=n_filters),
        kernel_size=seanet.integer("kernel_size", 7, high=64),
        residual_kernel_size=seanet.integer("residual_kernel_size", 3, high=64),
        last_kernel_size=seanet.integer("last_kernel_size", 7, high=64),
        # Its value is only where training started.
        layer_scales=layers.take("layer_scale", None) is not None,
        transformer=_parse_mimi_transformer(layers, dim, int(tokens)),
        codebook_dim=codebook_dim,
        n_q=quantizer.integer("n_q", 8, low=2, high=MAX_CODEBOOKS),
        bins=quantizer.integer("bins", 1024),
    )
    seanet.done()
    quantizer.done()
    return config


def _parse_mimi_transformer(fields: Fields, dim: int, tokens: int) -> TransformerConfig:
    """The window must hold the `tokens` of a frame."""
    fields.choice("d_model", [dim])
    fields.choice("input_dimension", [dim])
    fields.choice("output_dimensions", [[dim]])
    fields.require("causal", True)
    fields.require("conv_layout", True)
    fields.choice("gating", ["none"], "none")
    fields.choice("norm", ["layer_norm"], "layer_norm")
    fields.choice("positional_embedding", ["rope"], "sin")
    fields.choice("kv_repeat", [1], 1)
    for key in ("cross_attention", "quantize", "weights_per_step"):
        fields.require(key, False)
    fields.ignore("checkpointing")
    read_plain_layers(fields)
    config = TransformerConfig(
        dim=dim,
        num_heads=read_heads(fields, "num_heads", dim),
        num_layers=fields.integer("num_layers", high=1024),
        hidden_dim=fields.integer("dim_feedforward", 2048),
        context=fields.integer("context", low=tokens, high=MAX_CONTEXT),
        max_period=fields.number("max_period", 1e4, low=1),
        norm_eps=1e-5,
    )
    fields.done()
    return config


def parse_transformers_config(fields: Fields) -> MimiConfig:
    """The config.json of kyutai/mimi. An absent key has the published Mimi's value."""
    mimi = MimiConfig()
    for key, value in (
        ("model_type", "mimi"),
        ("audio_channels", 1),
        ("hidden_act", "gelu"),
        ("num_semantic_quantizers", 1),
        ("pad_mode", "constant"),
        ("trim_right_ratio", 1),
        ("use_causal_conv", True),
        ("use_conv_shortcut", False),
        ("attention_bias", False),
        ("normalize", False),
    ):
        fields.choice(key, [value], value)
    fields.ignore(
        "architectures", "transformers_version", "torch_dtype", "dtype", "_name_or_path"
    )
    fields.ignore("attention_dropout", "initializer_range", "layer_scale_initial_scale")
    fields.ignore(
        "max_position_embeddings", "use_cache", "use_streaming", "tie_word_embeddings"
    )

    dim = fields.integer("hidden_size", mimi.dim)
    heads = read_heads(fields, "num_attention_heads", dim, mimi.transformer.num_heads)
    codebook_dim = fields.integer(
        "vector_quantization_hidden_dimension", mimi.codebook_dim
    )
    for key, value in (
        ("head_dim", dim // heads),
        ("num_key_value_heads", heads),
        ("upsample_groups", dim),
        ("codebook_dim", codebook_dim),
    ):
        fields.choice(key, [value], value)
    rope = fields.section("rope_parameters", {})
    rope.choice("rope_type", ["default"], "default")
    max_period = rope.number(
        "rope_theta", fields.number("rope_theta", 1e4, low=1), low=1
    )
    rope.done()

    sample_rate = fields.integer("sampling_rate", mimi.sample_rate)
    ratios = fields.integers("upsampling_ratios", 2, 64, list(mimi.ratios))
    frame_size = 2 * math.prod(ratios)
    for key in ("frame_rate", "_frame_rate"):
        fields.choice(key, [sample_rate / frame_size, None], None)
    n_filters = fields.integer("num_filters", mimi.n_filters)
    config = MimiConfig(
        sample_rate=sample_rate,
        frame_size=frame_size,
        n_filters=n_filters,
        ratios=ratios,
        n_residual_layers=fields.integer("num_residual_layers", 1, high=8),
        dilation_base=fields.integer("dilation_growth_rate", 2, high=8),
        compress=fields.integer("compress", 2, high=n_filters),
        kernel_size=fields.integer("kernel_size", 7, high=64),
        residual_kernel_size=fields.integer("residual_kernel_size", 3, high=64),
        last_kernel_size=fields.integer("last_kernel_size", 3, high=64),
        transformer=TransformerConfig(
            dim=dim,
            num_heads=heads,
            num_layers=fields.integer("num_hidden_layers", 8, high=1024),
            hidden_dim=fields.integer("intermediate_size", 2048),
            context=fields.integer("sliding_window", 250, 2, MAX_CONTEXT),
            max_period=max_period,
            norm_eps=fields.number("norm_eps", 1e-5),
        ),
        codebook_dim=codebook_dim,
        n_q=fields.integer("num_quantizers", mimi.n_q, low=2, high=MAX_CODEBOOKS),
        bins=fields.integer("codebook_size", mimi.bins),
    )
    fields.done()
    return config
