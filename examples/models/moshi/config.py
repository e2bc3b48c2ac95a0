# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's config files in, validated, as the sizes that the models are built from.

An absent key has the default of Kyutai's `moshi` package.
"""

import math
from dataclasses import dataclass
from typing import Any

from .fields import REQUIRED, Fields

# The attention kernel's limits (runner/kernels/ring_attention.h).
MAX_HEAD_DIM = 256
MAX_TOKENS_PER_STEP = 8
MAX_CONTEXT = 1 << 16

_NORM_EPS = {"rms_norm_f32": 1e-8, "rms_norm": 1e-5}

# Moshiko and Moshika are published without a config.json.
MOSHI_7B: dict[str, Any] = {
    "dim": 4096,
    "num_heads": 32,
    "num_layers": 32,
    "hidden_scale": 4.125,
    "context": 3000,
    "card": 2048,
    "text_card": 32000,
    "n_q": 16,
    "dep_q": 8,
    "delays": [0] + 2 * ([0] + 7 * [1]),
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_dim": 1024,
    "depformer_num_heads": 16,
    "depformer_num_layers": 6,
    "depformer_multi_linear": True,
    "depformer_weights_per_step": True,
    "depformer_pos_emb": "none",
}


@dataclass(frozen=True)
class TransformerConfig:
    dim: int
    num_heads: int
    num_layers: int
    hidden_dim: int
    context: int  # the attention window, in tokens
    max_period: float | None  # RoPE's base; None for no positions
    norm_eps: float


@dataclass(frozen=True)
class Conditioner:
    """A table of named conditions, one row of which is added to every input."""

    name: str
    n_bins: int
    dim: int
    index: int


@dataclass(frozen=True)
class LMConfig:
    temporal: TransformerConfig
    depth: TransformerConfig
    card: int  # codes in a codebook
    text_card: int
    n_q: int  # audio streams read: the model's own, then the user's
    dep_q: int  # audio streams generated
    delays: tuple[int, ...]  # in frames: text, then each audio stream
    padding_ids: tuple[int, int]
    conditioner: Conditioner | None

    @property
    def input_codebooks(self) -> int:
        return self.n_q - self.dep_q


@dataclass(frozen=True)
class Sampling:
    temperature: float
    text_temperature: float
    top_k: int
    text_top_k: int


@dataclass(frozen=True)
class Config:
    """A checkpoint's config.json."""

    model_type: str
    lm: LMConfig
    sampling: Sampling
    moshi_name: str
    mimi_name: str
    tokenizer_name: str
    mimi_config_name: str | None


@dataclass(frozen=True)
class MimiConfig:
    """The codec's sizes. The defaults are those of the published Mimi."""

    sample_rate: int = 24000
    frame_size: int = 1920
    n_filters: int = 64
    ratios: tuple[int, ...] = (8, 6, 5, 4)
    n_residual_layers: int = 1
    dilation_base: int = 2
    compress: int = 2
    kernel_size: int = 7
    residual_kernel_size: int = 3
    last_kernel_size: int = 3
    transformer: TransformerConfig = TransformerConfig(512, 8, 8, 2048, 250, 1e4, 1e-5)
    codebook_dim: int = 256
    n_q: int = 32
    bins: int = 2048

    @property
    def dim(self) -> int:
        return self.transformer.dim

    @property
    def tokens_per_frame(self) -> int:
        return self.frame_size // math.prod(self.ratios)


def parse_config(fields: Fields) -> Config:
    model_type = fields.choice("model_type", ["moshi", "hibiki"], "moshi")
    fields.ignore("model_id", "lora_rank", "lora_scaling")
    for key in ("lora", "quantize"):
        fields.choice(key, [False], False)
    for key in ("tts_config", "stt_config"):
        fields.choice(key, [{}], {})
    fields.choice("lora_name", [None], None)
    config = Config(
        model_type=model_type,
        lm=_parse_lm(fields, model_type),
        sampling=_parse_sampling(fields.section("lm_gen_config", {})),
        moshi_name=fields.file_name("moshi_name") or "model.safetensors",
        mimi_name=fields.file_name("mimi_name")
        or "tokenizer-e351c8d8-checkpoint125.safetensors",
        tokenizer_name=fields.file_name("tokenizer_name")
        or "tokenizer_spm_32k_3.model",
        mimi_config_name=fields.file_name("mimi_config_name"),
    )
    fields.done()
    return config


def _parse_lm(fields: Fields, model_type: str) -> LMConfig:
    fields.choice("causal", [True], True)
    fields.choice("gating", ["silu"], "none")
    fields.choice("depformer_gating", ["silu"], "silu")
    fields.choice("positional_embedding", ["rope"], "sin")
    fields.choice("depformer_pos_emb", ["none"], "sin")
    fields.choice("extra_heads_num_heads", [0], 0)
    for key in ("depformer_multi_linear", "depformer_weights_per_step"):
        fields.choice(key, [True], False)
    for key in ("kv_repeat", "depformer_kv_repeat"):
        fields.choice(key, [1], 1)
    for key in (
        "norm_emb",
        "bias_proj",
        "cross_attention",
        "demux_second_stream",
        "demux_second_text_stream",
    ):
        fields.choice(key, [False], False)
    for key in (
        "layer_scale",
        "text_card_out",
        "depformer_layer_scale",
        "depformer_norm",
        "depformer_low_rank_embeddings",
        "depformer_weights_per_step_schedule",
    ):
        fields.choice(key, [None], None)
    # Kyutai's code drops or overrides these.
    fields.ignore("depformer_causal", "depformer_context", "depformer_max_period")
    fields.ignore("extra_heads_dim", "gradient_checkpointing")

    n_q = fields.integer("n_q", 8, low=2, high=64)
    dep_q = fields.integer("dep_q", 8, high=n_q - 1)
    delays = fields.integers("delays", 0, 1024)
    if len(delays) != n_q + 1:
        fields.fail("delays", f"needs n_q + 1 = {n_q + 1} entries, not {len(delays)}")

    eps = _NORM_EPS[fields.choice("norm", list(_NORM_EPS), "layer_norm")]
    scale = fields.number("hidden_scale", 4, low=0.1)
    dim = fields.integer("dim", 128)
    temporal = TransformerConfig(
        dim=dim,
        num_heads=_heads(fields, "num_heads", dim, 8),
        num_layers=fields.integer("num_layers", high=1024),
        hidden_dim=_gated_width(dim, int(scale * dim)),
        context=fields.integer("context", high=MAX_CONTEXT),
        max_period=fields.number("max_period", 1e4, low=1),
        norm_eps=eps,
    )
    dim = fields.integer("depformer_dim", 256)
    width = fields.optional_integer("depformer_dim_feedforward") or int(scale * dim)
    depth = TransformerConfig(
        dim=dim,
        num_heads=_heads(fields, "depformer_num_heads", dim),
        num_layers=fields.integer(
            "depformer_num_layers", temporal.num_layers, high=1024
        ),
        hidden_dim=_gated_width(dim, width),
        context=dep_q,
        max_period=None,
        norm_eps=eps,
    )
    return LMConfig(
        temporal=temporal,
        depth=depth,
        card=fields.integer("card", 1024),
        text_card=fields.integer("text_card", 32000, low=4),
        n_q=n_q,
        dep_q=dep_q,
        delays=delays,
        padding_ids=(
            fields.integer("existing_text_padding_id", 3, low=0),
            fields.integer("existing_text_end_padding_id", 0, low=0),
        ),
        conditioner=_parse_conditioner(fields, model_type),
    )


def _heads(fields: Fields, key: str, dim: int, default: Any = REQUIRED) -> int:
    heads = fields.integer(key, default)
    if dim % (2 * heads) or dim // heads > MAX_HEAD_DIM:
        fields.fail(
            key,
            f"= {heads} must split width {dim} into heads of an even size, "
            f"{MAX_HEAD_DIM} at most",
        )
    return heads


def _gated_width(dim: int, feedforward: int) -> int:
    """A gated block has three matrices, so it is narrower than its nominal width."""
    return 21 * dim // 8 if feedforward == 4 * dim else 2 * feedforward // 3


def _parse_conditioner(fields: Fields, model_type: str) -> Conditioner | None:
    conditioners = fields.section("conditioners", {})
    conditioner = None
    if model_type == "hibiki" and "description" in conditioners.keys():
        description = conditioners.section("description")
        description.choice("type", ["lut"])
        lut = description.section("lut")
        lut.choice("tokenizer", ["noop"])
        lut.ignore("init_scale")
        values = lut.take("possible_values")
        if not isinstance(values, list) or "very_good" not in values:
            lut.fail("possible_values", 'must be a list that holds "very_good"')
        conditioner = Conditioner(
            name="description",
            n_bins=lut.integer("n_bins", low=len(values)),
            dim=lut.integer("dim"),
            index=values.index("very_good"),
        )
        lut.done()
        description.done()
    conditioners.done()

    fuser = fields.section("fuser", {})
    fuser.choice("sum", [[conditioner.name] if conditioner else []], [])
    fuser.choice("prepend", [[]], [])
    fuser.choice("cross", [[]], [])
    fuser.ignore("cross_attention_pos_emb", "cross_attention_pos_emb_scale")
    fuser.done()
    return conditioner


def _parse_sampling(fields: Fields) -> Sampling:
    sampled = fields.choice("use_sampling", [True, False], True)
    sampling = Sampling(
        temperature=fields.number("temp", 0.8) * sampled,
        text_temperature=fields.number("temp_text", 0.7) * sampled,
        top_k=fields.integer("top_k", 250, low=0),
        text_top_k=fields.integer("top_k_text", 25, low=0),
    )
    fields.done()
    return sampling


def parse_mimi_config(fields: Fields) -> MimiConfig:
    fields.choice("channels", [1])
    sample_rate = fields.integer("sample_rate")
    frame_size = sample_rate / fields.number("frame_rate", low=1)

    seanet = fields.section("seanet")
    seanet.choice("channels", [1], 1)
    seanet.choice("causal", [True], False)
    seanet.choice("activation", ["ELU"], "ELU")
    seanet.choice("norm", ["none"], "none")
    seanet.choice("pad_mode", ["constant"], "reflect")
    seanet.choice("true_skip", [True], True)
    seanet.ignore("disable_norm_outer_blocks")
    dim = seanet.integer("dimension", 128)
    ratios = seanet.integers("ratios", 2, 64)
    if frame_size / math.prod(ratios) not in range(2, MAX_TOKENS_PER_STEP + 1):
        fields.fail(
            "frame_rate",
            f"must give frames of 2 to {MAX_TOKENS_PER_STEP} times "
            f"the SEANet's hop of {math.prod(ratios)} samples",
        )

    quantizer = fields.section("quantizer")
    codebook_dim = quantizer.integer("dimension", 128)
    for key in ("input_dimension", "output_dimension"):
        quantizer.choice(key, [dim], codebook_dim)
    quantizer.choice("n_q_semantic", [1], 1)
    # These act only in training.
    quantizer.ignore("decay", "q_dropout", "no_quantization_rate")
    quantizer.ignore("threshold_usage_ratio", "replaced_usage_ratio")

    n_filters = seanet.integer("n_filters", 32)
    config = MimiConfig(
        sample_rate=sample_rate,
        frame_size=int(frame_size),
        n_filters=n_filters,
        ratios=ratios,
        n_residual_layers=seanet.integer("n_residual_layers", 3, high=8),
        dilation_base=seanet.integer("dilation_base", 2, high=8),
        compress=seanet.integer("compress", 2, high=n_filters),
        kernel_size=seanet.integer("kernel_size", 7, high=64),
        residual_kernel_size=seanet.integer("residual_kernel_size", 3, high=64),
        last_kernel_size=seanet.integer("last_kernel_size", 7, high=64),
        transformer=_parse_mimi_transformer(fields.section("transformer"), dim),
        codebook_dim=codebook_dim,
        n_q=quantizer.integer("n_q", 8, low=2, high=64),
        bins=quantizer.integer("bins", 1024),
    )
    for section in (seanet, quantizer, fields):
        section.done()
    return config


def _parse_mimi_transformer(fields: Fields, dim: int) -> TransformerConfig:
    fields.choice("d_model", [dim])
    fields.choice("input_dimension", [dim])
    fields.choice("output_dimensions", [[dim]])
    fields.choice("causal", [True], False)
    fields.choice("conv_layout", [True], False)
    fields.choice("gating", ["none"], "none")
    fields.choice("norm", ["layer_norm"], "layer_norm")
    fields.choice("positional_embedding", ["rope"], "sin")
    fields.number("layer_scale")  # only its initial value, but it must be there
    config = TransformerConfig(
        dim=dim,
        num_heads=_heads(fields, "num_heads", dim),
        num_layers=fields.integer("num_layers", high=1024),
        hidden_dim=fields.integer("dim_feedforward", 2048),
        context=fields.integer("context", low=MAX_TOKENS_PER_STEP, high=MAX_CONTEXT),
        max_period=fields.number("max_period", 1e4, low=1),
        norm_eps=1e-5,
    )
    fields.done()
    return config
