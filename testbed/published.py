# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The sizes of the ten published models, and the parameters that each one has."""

import os

os.environ["NO_TORCH_COMPILE"] = "1"

from moshi.models import loaders


def _streams(codebooks, speakers=1):
    return {
        "n_q": speakers * codebooks,
        "dep_q": codebooks,
        "delays": [0] + speakers * ([0] + (codebooks - 1) * [2]),
    }


def _table(values, n_bins, dim):
    lut = {"n_bins": n_bins, "dim": dim, "tokenizer": "noop", "possible_values": values}
    return {"type": "lut", "lut": lut}


_COMMON = {
    "dim": 2048,
    "num_heads": 16,
    "num_layers": 16,
    "hidden_scale": 4.125,
    "max_period": 100000.0,
    "card": 2048,
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "conditioners": {},
    "depformer_dim": 1024,
    "depformer_num_heads": 16,
    "depformer_num_layers": 6,
    "depformer_dim_feedforward": None,
    "depformer_multi_linear": True,
    "depformer_weights_per_step": True,
    "depformer_pos_emb": "none",
}
_NINE_SETS = [*range(8), *8 * [8]]
_LIGHT_DEPTH = {
    "depformer_num_layers": 4,
    "depformer_dim_feedforward": 3072,
    "depformer_low_rank_embeddings": 128,
    "depformer_weights_per_step_schedule": _NINE_SETS,
}

HIBIKI_1B = {
    **_COMMON,
    **_streams(8, 2),
    "model_type": "hibiki",
    "context": 1500,
    "text_card": 48000,
    "conditioners": {
        "description": _table(
            ["very_bad", "bad", "neutral", "good", "very_good"], 31, 16
        )
    },
    "fuser": {
        "cross_attention_pos_emb": False,
        "cross_attention_pos_emb_scale": 1,
        "sum": ["description"],
        "prepend": [],
        "cross": [],
    },
    "cross_attention": [],  # as the import script of April 2025 wrote it
    "lm_gen_config": {"temp": 0.8, "temp_text": 0.8, "top_k": 250, "top_k_text": 50},
}
HIBIKI_2B = {
    **HIBIKI_1B,
    **_streams(16, 2),
    **_LIGHT_DEPTH,
    "dim": 2560,
    "num_heads": 20,
    "num_layers": 24,
}
HIBIKI_ZERO = {
    **_COMMON,
    **_streams(16, 2),
    "model_type": "hibiki",
    "num_layers": 28,
    "hidden_scale": 6,
    "context": 3000,
    "max_period": 20000.0,
    "text_card": 48000,
    "positional_embedding": "rope_concat",
    "kv_repeat": 2,
    "depformer_kv_repeat": 1,
    "depformer_norm": "layer_norm",
    "depformer_weights_per_step_schedule": _NINE_SETS,
}

MOSHI_7B = loaders._lm_kwargs
PERSONAPLEX = {**MOSHI_7B, "model_type": "personaplex", "dep_q": 16}

STT_1B = {
    **_COMMON,
    "model_type": "stt",
    "context": 750,
    "text_card": 8000,
    "n_q": 32,
    "dep_q": 0,
    "delays": 33 * [0],
    "lm_gen_config": {"temp": 0.0, "temp_text": 0.0, "top_k": 250, "top_k_text": 50},
    "stt_config": {"audio_delay_seconds": 0.5, "audio_silence_prefix_seconds": 0.0},
}
STT_1B_VAD = {**STT_1B, "extra_heads_num_heads": 4, "extra_heads_dim": 6}
STT_2_6B = {
    **STT_1B,
    "num_heads": 32,
    "num_layers": 48,
    "context": 375,
    "text_card": 4000,
    "stt_config": {"audio_delay_seconds": 2.5, "audio_silence_prefix_seconds": 1.0},
}

_TTS = {
    **_COMMON,
    **_LIGHT_DEPTH,
    "model_type": "tts",
    "context": 500,
    "max_period": 10000,
    "text_card": 8000,
    "demux_second_stream": True,
    "model_id": {"sig": "seeded", "epoch": 1},
    "lm_gen_config": {"temp": 0.6, "text_temp": 0.6},
    "tts_config": {"audio_delay": 1.28, "second_stream_ahead": 2},
}
TTS_0_75B = {
    **_TTS,
    **_streams(16),
    "dim": 1024,
    "num_layers": 24,
    "text_card_out": 5,
    "fuser": {"sum": [], "prepend": [], "cross": []},
}
TTS_1_6B = {
    **_TTS,
    **_streams(32),
    "cross_attention": True,
    "conditioners": {
        "speaker_wavs": {"type": "tensor", "tensor": {"dim": 512}},
        "cfg": _table([str(i / 2) for i in range(2, 9)], 7, 16),
        "control": _table(["ok"], 1, 2048),
    },
    "fuser": {
        "cross_attention_pos_emb": True,
        "cross_attention_pos_emb_scale": 1,
        "sum": ["control", "cfg"],
        "prepend": [],
        "cross": ["speaker_wavs"],
    },
    "depformer_weights_per_step_schedule": [*_NINE_SETS, *8 * [9], *8 * [10]],
}

MODELS = {
    "hibiki-1b": (HIBIKI_1B, 1_799_907_840),
    "hibiki-2b": (HIBIKI_2B, 2_787_362_816),
    "hibiki-zero": (HIBIKI_ZERO, 3_131_686_912),
    "moshi-7b": (MOSHI_7B, 7_687_729_152),
    "personaplex": (PERSONAPLEX, 8_371_408_896),
    "stt-1b": (STT_1B, 989_204_480),
    "stt-1b-vad": (STT_1B_VAD, 989_253_632),
    "stt-2.6b": (STT_2_6B, 2_617_118_720),
    "tts-0.75b": (TTS_0_75B, 780_002_304),
    "tts-1.6b": (TTS_1_6B, 1_836_550_272),
}
