# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A checkpoint's config.json in, validated.

An absent key has the default of Kyutai's `moshi` package.
"""

import json
from itertools import permutations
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
from .fields import Fields, read_heads, read_plain_layers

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
    model_type = _parse_type(fields)
    fields.require("quantize", False)
    # Kyutai's code takes what it knows from these sections, and only for its own task.
    if model_type != "stt":
        fields.ignore("stt_config")
    stt, tts = fields.section("stt_config", {}), fields.section("tts_config", {})
    tts.require("multistream", False)
    delay = stt.number("audio_delay_seconds", 0, high=limits.MAX_SECONDS)
    silence = stt.number("audio_silence_prefix_seconds", 0, high=limits.MAX_SECONDS)
    lookahead = 0
    if model_type == "tts":
        delay = tts.number("audio_delay", high=limits.MAX_SECONDS)
        tts.drop_empty("second_stream_ahead")
        lookahead = tts.integer("second_stream_ahead", 0, 0, limits.MAX_LOOKAHEAD)

    identity = fields.take("model_id", None)
    identity = identity if isinstance(identity, dict) else {}
    fields.drop_empty("lora_name")
    lora, lora_name = fields.switch("lora"), fields.file_name("lora_name")
    fields.ignore("lora_rank")  # the adapter's own shapes give it
    config = Config(
        model_type=model_type,
        task=_TASKS[model_type],
        lm=_parse_lm(fields, model_type, lookahead, tts),
        sampling=_parse_sampling(fields, model_type),
        moshi_name=fields.file_name("moshi_name") or "model.safetensors",
        mimi_name=fields.file_name("mimi_name")
        or "tokenizer-e351c8d8-checkpoint125.safetensors",
        tokenizer_name=fields.file_name("tokenizer_name")
        or "tokenizer_spm_32k_3.model",
        mimi_config_name=fields.file_name("mimi_config_name"),
        lora=lora,
        lora_name=lora_name,
        lora_scaling=fields.number("lora_scaling", 2),
        delay_seconds=delay,
        silence_seconds=silence,
        lookahead=lookahead,
        signature=f"{identity.get('sig', '')}@{identity.get('epoch', '')}",
    )
    if not is_file_name(config.signature):
        fields.fail("model_id", "must be fit to be part of a file's name")
    fields.done()
    return config


def _parse_type(fields: Fields) -> str:
    """Kyutai's import script writes none, and their STT and TTS code needs none."""
    tts = fields.peek("tts_config")
    speaks = isinstance(tts, dict) and "audio_delay" in tts
    implied = "stt" if fields.peek("dep_q") == 0 else "tts" if speaks else "moshi"
    fields.drop_empty("model_type")
    return fields.choice("model_type", list(_TASKS), implied)


def _parse_lm(fields: Fields, model_type: str, lookahead: int, tts: Fields) -> LMConfig:
    fields.require("causal", True, True)
    fields.choice("gating", ["silu"], "none")
    for key in ("norm_emb", "bias_proj"):
        fields.require(key, False)
    fields.choice("layer_scale", [None], None)
    fields.ignore("gradient_checkpointing")
    read_plain_layers(fields)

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
    idle_depth_dim = None
    if not dep_q:
        if not fields.switch("depformer_multi_linear"):
            idle_depth_dim = fields.integer("depformer_dim", 256, low=0)
        fields.ignore(*(key for key in fields.keys() if key.startswith("depformer_")))
    most = limits.MAX_TWO_STREAM_TEXT if lookahead else limits.MAX_SIZE
    text_card = fields.integer("text_card", 32000, low=4, high=most)
    text_logits = fields.optional_integer("text_card_out") or text_card
    if not (4 if model_type == "tts" else text_card) <= text_logits <= text_card:
        fields.fail(
            "text_card_out", f"= {text_logits} does not suit this model's text_card"
        )
    demuxed = fields.switch(
        "demux_second_stream", fields.switch("demux_second_text_stream")
    )
    if lookahead and not demuxed:
        fields.fail(
            "demux_second_stream", "is needed by tts_config.second_stream_ahead"
        )
    conditioners, voice = _parse_conditioners(fields, model_type, tts)
    fields.require("cross_attention", voice is not None)
    if voice and temporal.kv_repeat > 1:
        fields.fail("kv_repeat", "is not implemented with cross_attention")
    heads = fields.integer("extra_heads_num_heads", 0, low=0, high=64)
    if not heads:
        fields.ignore("extra_heads_dim")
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
        padding_ids=_parse_padding(fields, model_type, text_card),
        low_rank=fields.optional_integer("depformer_low_rank_embeddings"),
        depth_norm=bool(fields.choice("depformer_norm", [None, "layer_norm"], None)),
        demuxed=demuxed,
        second_stream=lookahead > 0,
        extra_heads=heads,
        extra_heads_dim=fields.integer("extra_heads_dim", 6),
        conditioners=conditioners,
        voice=voice,
        idle_depth_dim=idle_depth_dim,
    )


def _parse_padding(fields: Fields, model_type: str, text_card: int) -> tuple[int, int]:
    """Kyutai's TTS feeds its own ids, whatever the config says."""

    def read(key: str, default: int) -> int:
        if model_type == "tts":
            fields.ignore(key)
        return fields.integer(key, default, low=0, high=text_card - 1)

    return read("existing_text_padding_id", 3), read("existing_text_end_padding_id", 0)


def _parse_temporal(fields: Fields, scale: float) -> TransformerConfig:
    dim = fields.integer("dim", 128)
    heads = read_heads(fields, "num_heads", dim, 8)
    rope = fields.choice("positional_embedding", ["rope", "rope_concat", "none"], "sin")
    if rope == "none":
        fields.ignore("max_period")
    return TransformerConfig(
        dim=dim,
        num_heads=heads,
        num_layers=fields.integer("num_layers", high=1024),
        hidden_dim=_gated_width(dim, int(scale * dim)),
        context=fields.integer("context", high=limits.MAX_CONTEXT),
        max_period=None if rope == "none" else fields.number("max_period", 1e4, low=1),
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
        fields.require(key, True)
    # Kyutai's code drops or overrides these.
    fields.ignore("depformer_causal", "depformer_context", "depformer_max_period")
    fields.ignore("depformer_cross_attention", "depformer_positional_embedding")
    read_plain_layers(fields, "depformer_")
    dim = fields.integer("depformer_dim", 256)
    heads = read_heads(fields, "depformer_num_heads", dim)
    key = "depformer_dim_feedforward"
    if isinstance(fields.peek(key), list):  # one for each weight set
        widths = set(fields.integers(key, 1, limits.MAX_SIZE))
        if len(widths) != 1:
            fields.fail(key, "is not implemented as a list, unless all are the same")
        (width,) = widths
    else:
        width = fields.integer(key, int(scale * dim), low=2)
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
    fields: Fields, model_type: str, tts: Fields
) -> tuple[tuple[Conditioner, ...], VoiceConfig | None]:
    section, fuser = fields.section("conditioners", {}), fields.section("fuser", {})
    fuser.drop_empty("sum", "prepend", "cross")
    known = _CONDITIONS.get(model_type, {})
    names = [name for name in known if name in section.keys()]
    subsets = [
        list(some) for n in range(len(names) + 1) for some in permutations(names, n)
    ]
    summed = fuser.choice("sum", subsets, [])
    tables = tuple(
        _parse_table(section.section(name), name, known[name], name in summed)
        for name in names
    )
    voice = None
    positions = fuser.switch("cross_attention_pos_emb")
    if model_type == "tts" and "speaker_wavs" in section.keys():
        tensor = _conditioner(section.section("speaker_wavs"), "tensor")
        voice = VoiceConfig(
            tensor.integer("dim"),
            fuser.number("cross_attention_pos_emb_scale", 1) if positions else 0.0,
            tts.integer("max_speakers", VoiceConfig.speakers, high=limits.MAX_SPEAKERS),
        )
        tensor.done()
    section.done()
    fuser.ignore("cross_attention_pos_emb_scale")
    fuser.choice("prepend", [[]], [])
    fuser.choice("cross", [["speaker_wavs"] if voice else []], [])
    fuser.done()
    return tables, voice


def _conditioner(fields: Fields, kind: str) -> Fields:
    """The section that its type names. Kyutai's code reads no other."""
    fields.choice("type", [kind])
    settings = fields.section(kind)
    settings.require("force_linear", True, True)
    settings.require("learn_padding", True, True)
    settings.require("output_bias", False)
    settings.ignore("pad_empty")  # no condition is ever empty
    return settings


def _parse_table(fields: Fields, name: str, needed: str, summed: bool) -> Conditioner:
    lut = _conditioner(fields, "lut")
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
        name,
        lut.integer("n_bins", low=len(values)),
        lut.integer("dim"),
        tuple(values),
        summed,
    )
    lut.done()
    return table


def _parse_sampling(parent: Fields, model_type: str) -> Sampling:
    if model_type == "tts" and not isinstance(parent.peek("lm_gen_config"), dict):
        parent.ignore("lm_gen_config")  # Kyutai's TTS never reads it
    fields = parent.section("lm_gen_config", {})
    fields.ignore("check", "support_out_of_sync")
    sampled = fields.switch("use_sampling", True)

    def number(key: str, default: float) -> float:
        return fields.number(key, default, high=limits.MAX_SIZE) * sampled

    audio, text = (0.6, 0.6) if model_type == "tts" else (0.8, 0.7)
    sampling = Sampling(
        temperature=number("temp", audio),
        text_temperature=number("temp_text", number("text_temp", text)),
        top_k=fields.integer("top_k", 250, low=0),
        text_top_k=fields.integer("top_k_text", 25, low=0),
    )
    fields.done()
    return sampling
