# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A checkpoint's config.json in, validated.

An absent key has the default of Kyutai's `moshi` package.
"""

import json
from typing import Any

from ..common import limits
from ..common.files import is_file_name
from ..modules.config import (
    Conditioner,
    Config,
    LMConfig,
    Sampling,
    TransformerConfig,
    VoiceConfig,
)
from .fields import Fields, read_heads

_NORM_EPS = {"rms_norm_f32": 1e-8, "rms_norm": 1e-5}
_TASKS = {
    "moshi": "dialogue",
    "personaplex": "dialogue",
    "hibiki": "translation",
    "stt": "transcription",
    "tts": "synthesis",
}
# The conditioners that each kind of model may have, and a value that each must know.
_CONDITIONS = {
    "hibiki": {"description": "very_good"},
    "tts": {"control": "ok", "cfg": "2.0"},
}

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


def with_preset(values: Any) -> Any:
    """PersonaPlex's config.json holds little more than its name."""
    if isinstance(values, dict) and values.get("model_type") == "personaplex":
        return (
            MOSHI_7B
            | {"dep_q": 16}
            | {k: v for k, v in values.items() if k != "version"}
        )
    return values


def parse_config(fields: Fields) -> Config:
    model_type = fields.choice("model_type", list(_TASKS), "moshi")
    fields.choice("quantize", [False], False)
    fields.ignore("lora_rank")  # the adapter's own shapes give it
    stt, tts = fields.section("stt_config", {}), fields.section("tts_config", {})
    delay = silence = 0.0
    lookahead = 0
    if model_type == "stt":
        delay = stt.number("audio_delay_seconds", 0, high=limits.MAX_SECONDS)
        silence = stt.number("audio_silence_prefix_seconds", 0, high=limits.MAX_SECONDS)
    if model_type == "tts":
        delay = tts.number("audio_delay", high=limits.MAX_SECONDS)
        lookahead = tts.integer(
            "second_stream_ahead", 0, low=0, high=limits.MAX_LOOKAHEAD
        )
        tts.choice("multistream", [False], False)
    stt.done()
    tts.done()

    identity = fields.section("model_id", {})
    config = Config(
        model_type=model_type,
        task=_TASKS[model_type],
        lm=_parse_lm(fields, model_type),
        sampling=_parse_sampling(fields.section("lm_gen_config", {}), model_type),
        moshi_name=fields.file_name("moshi_name") or "model.safetensors",
        mimi_name=fields.file_name("mimi_name")
        or "tokenizer-e351c8d8-checkpoint125.safetensors",
        tokenizer_name=fields.file_name("tokenizer_name")
        or "tokenizer_spm_32k_3.model",
        mimi_config_name=fields.file_name("mimi_config_name"),
        lora=fields.choice("lora", [False, True], False),
        lora_name=fields.file_name("lora_name"),
        lora_scaling=fields.number("lora_scaling", 2),
        delay_seconds=delay,
        silence_seconds=silence,
        lookahead=lookahead,
        signature=f"{identity.take('sig', '')}@{identity.take('epoch', '')}",
    )
    if not is_file_name(config.signature):
        fields.fail("model_id", "must be fit to be part of a file's name")
    if config.lm.second_stream != (lookahead > 0):
        fields.fail("demux_second_stream", "goes with tts_config.second_stream_ahead")
    fields.done()
    return config


def _parse_lm(fields: Fields, model_type: str) -> LMConfig:
    fields.choice("causal", [True], True)
    fields.choice("gating", ["silu"], "none")
    for key in ("norm_emb", "bias_proj"):
        fields.choice(key, [False], False)
    fields.choice("layer_scale", [None], None)
    fields.ignore("gradient_checkpointing")

    n_q = fields.integer("n_q", 8, high=limits.MAX_CODEBOOKS)
    if model_type in ("moshi", "hibiki"):
        dep_q = fields.integer("dep_q", 8, high=n_q - 1)
    else:
        dep_q = int(fields.choice("dep_q", [0 if model_type == "stt" else n_q], 8))
    if model_type == "personaplex" and n_q % 2:
        fields.fail("n_q", "must be even: the model's codebooks, then the user's")
    delays = fields.integers("delays", 0, limits.MAX_DELAY)
    if len(delays) != n_q + 1:
        fields.fail("delays", f"needs n_q + 1 = {n_q + 1} entries, not {len(delays)}")

    scale = fields.number("hidden_scale", 4, low=0.1, high=64)
    temporal = _parse_temporal(fields, scale)
    if not dep_q:
        fields.ignore(*(key for key in fields.keys() if key.startswith("depformer_")))
    text_card = fields.integer("text_card", 32000, low=4)
    text_logits = fields.optional_integer("text_card_out") or text_card
    if not (4 if model_type == "tts" else text_card) <= text_logits <= text_card:
        fields.fail(
            "text_card_out", f"= {text_logits} does not suit this model's text_card"
        )
    demux = [
        fields.choice(key, [False, True], False)
        for key in ("demux_second_stream", "demux_second_text_stream")
    ]
    conditioners, voice = _parse_conditioners(fields, model_type)
    fields.choice("cross_attention", [voice is not None], False)
    if voice and temporal.kv_repeat > 1:
        fields.fail("kv_repeat", "is not implemented with cross_attention")
    return LMConfig(
        temporal=temporal,
        depth=_parse_depth(fields, temporal, scale, dep_q) if dep_q else None,
        card=fields.integer("card", 1024),
        text_card=text_card,
        text_logits=text_logits,
        n_q=n_q,
        schedule=_parse_schedule(fields, dep_q),
        # PersonaPlex also predicts the user's codes, which nothing reads.
        output_codebooks=n_q // 2 if model_type == "personaplex" else dep_q,
        delays=delays,
        padding_ids=(
            fields.integer("existing_text_padding_id", 3, low=0, high=text_card - 1),
            fields.integer(
                "existing_text_end_padding_id", 0, low=0, high=text_card - 1
            ),
        ),
        low_rank=fields.optional_integer("depformer_low_rank_embeddings"),
        depth_norm=bool(fields.choice("depformer_norm", [None, "layer_norm"], None)),
        second_stream=any(demux),
        extra_heads=fields.integer("extra_heads_num_heads", 0, low=0, high=64),
        extra_heads_dim=fields.integer("extra_heads_dim", 6),
        conditioners=conditioners,
        voice=voice,
    )


def _parse_temporal(fields: Fields, scale: float) -> TransformerConfig:
    dim = fields.integer("dim", 128)
    heads = read_heads(fields, "num_heads", dim, 8)
    rope = fields.choice("positional_embedding", ["rope", "rope_concat"], "sin")
    return TransformerConfig(
        dim=dim,
        num_heads=heads,
        num_layers=fields.integer("num_layers", high=1024),
        hidden_dim=_gated_width(dim, int(scale * dim)),
        context=fields.integer("context", high=limits.MAX_CONTEXT),
        max_period=fields.number("max_period", 1e4, low=1),
        norm_eps=_NORM_EPS[fields.choice("norm", list(_NORM_EPS), "layer_norm")],
        kv_repeat=_kv_repeat(fields, "kv_repeat", heads, 1),
        interleaved=rope == "rope",
    )


def _parse_depth(
    fields: Fields, temporal: TransformerConfig, scale: float, steps: int
) -> TransformerConfig:
    fields.choice("depformer_gating", ["silu"], "silu")
    fields.choice("depformer_pos_emb", ["none"], "sin")
    fields.choice("depformer_layer_scale", [None], None)
    for key in ("depformer_multi_linear", "depformer_weights_per_step"):
        fields.choice(key, [True], False)
    # Kyutai's code drops or overrides these.
    fields.ignore("depformer_causal", "depformer_context", "depformer_max_period")
    dim = fields.integer("depformer_dim", 256)
    heads = read_heads(fields, "depformer_num_heads", dim)
    width = fields.optional_integer("depformer_dim_feedforward") or int(scale * dim)
    return TransformerConfig(
        dim=dim,
        num_heads=heads,
        num_layers=fields.integer(
            "depformer_num_layers", temporal.num_layers, high=1024
        ),
        hidden_dim=_gated_width(dim, width),
        context=steps,
        max_period=None,
        norm_eps=temporal.norm_eps,
        kv_repeat=_kv_repeat(fields, "depformer_kv_repeat", heads, temporal.kv_repeat),
    )


def _kv_repeat(fields: Fields, key: str, heads: int, default: int) -> int:
    repeat = fields.integer(key, default)
    if heads % repeat:
        fields.fail(key, f"= {repeat} must divide the {heads} heads")
    return repeat


def _gated_width(dim: int, feedforward: int) -> int:
    """A gated block has three matrices, so it is narrower than its nominal width."""
    return 21 * dim // 8 if feedforward == 4 * dim else 2 * feedforward // 3


def _parse_schedule(fields: Fields, steps: int) -> tuple[int, ...]:
    key = "depformer_weights_per_step_schedule"
    schedule = fields.integers(key, 0, steps - 1, list(range(steps)))
    if len(schedule) != steps:
        fields.fail(key, f"needs dep_q = {steps} entries, not {len(schedule)}")
    return schedule


def _parse_conditioners(
    fields: Fields, model_type: str
) -> tuple[tuple[Conditioner, ...], VoiceConfig | None]:
    section, fuser = fields.section("conditioners", {}), fields.section("fuser", {})
    tables = tuple(
        _parse_table(section.section(name), name, needed)
        for name, needed in _CONDITIONS.get(model_type, {}).items()
        if name in section.keys()
    )
    positions = fuser.choice("cross_attention_pos_emb", [False, True], False)
    positions *= fuser.number("cross_attention_pos_emb_scale", 1)
    voice = None
    if model_type == "tts" and "speaker_wavs" in section.keys():
        speaker = section.section("speaker_wavs")
        speaker.choice("type", ["tensor"])
        tensor = speaker.section("tensor")
        voice = VoiceConfig(tensor.integer("dim"), positions)
        tensor.done()
        speaker.done()
    section.done()

    names = [table.name for table in tables]
    fuser.choice("sum", [names, names[::-1]], [])
    fuser.choice("prepend", [[]], [])
    fuser.choice("cross", [["speaker_wavs"] if voice else []], [])
    fuser.done()
    return tables, voice


def _parse_table(fields: Fields, name: str, needed: str) -> Conditioner:
    fields.choice("type", ["lut"])
    lut = fields.section("lut")
    lut.choice("tokenizer", ["noop"])
    lut.ignore("init_scale")
    values = lut.take("possible_values")
    if not isinstance(values, list) or needed not in values:
        lut.fail("possible_values", f"must be a list that holds {json.dumps(needed)}")
    if name == "cfg" and not all(
        str(v).replace(".", "", 1).isdecimal() for v in values
    ):
        lut.fail("possible_values", "must all be numbers")
    table = Conditioner(
        name, lut.integer("n_bins", low=len(values)), lut.integer("dim"), tuple(values)
    )
    lut.done()
    fields.done()
    return table


def _parse_sampling(fields: Fields, model_type: str) -> Sampling:
    sampled = fields.choice("use_sampling", [True, False], True)
    audio, text = (0.6, 0.6) if model_type == "tts" else (0.8, 0.7)
    text = fields.number("temp_text", fields.number("text_temp", text))
    sampling = Sampling(
        temperature=fields.number("temp", audio) * sampled,
        text_temperature=text * sampled,
        top_k=fields.integer("top_k", 250, low=0),
        text_top_k=fields.integer("top_k_text", 25, low=0),
    )
    fields.done()
    return sampling
