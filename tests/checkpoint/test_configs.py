# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Every config that Kyutai's loader takes gives their tokens, or is refused by name.

Each key is given each empty value, and each spelling that their import scripts have
written, on weights that their own code shapes for it. Those run in eager mode, and one
checkpoint with many of the oddities goes through export and the runner.
"""

import copy
import json
import shutil
from contextlib import suppress

import pytest
import torch
from moshi.models import LMModel, loaders

from examples.models.moshi import MoshiError
from examples.models.moshi.checkpoint.reader import open_model
from testbed import oracle, seeded

from ..conftest import run_greedily
from ..support import differential

ABSENT = "(absent)"
VALUES = [None, 0, 1, "", [], {}, ABSENT]

_TINY = {"dim": 16, "num_layers": 1, "depformer_dim": 16, "depformer_num_layers": 1}
_TWO = {"n_q": 4, "dep_q": 2, "delays": [0, 0, 1, 0, 1], "context": 3}
CONFIGS = {
    "hibiki": seeded.SMALL_HIBIKI | _TINY | _TWO,
    "stt": seeded.SMALL_STT | _TINY | {"text_card": 300},
    "tts": seeded.SMALL_TTS_VOICES
    | _TINY
    | {"tts_config": {"audio_delay": 0.1, "second_stream_ahead": 2}},
}
CONFIGS["codec"] = CONFIGS["hibiki"]
MIMI = seeded.small_mimi([32, 30])

_LUT = "conditioners.description.lut"
# Those that the configs above leave out, or whose keys another one covers.
MORE_KEYS = {
    "hibiki": f"""
        causal layer_scale norm_emb bias_proj quantize gradient_checkpointing kv_repeat
        existing_text_padding_id existing_text_end_padding_id text_card_out betas
        extra_heads_num_heads extra_heads_dim demux_second_stream positional_scale
        demux_second_text_stream skip_self_attn depformer_causal depformer_context
        depformer_max_period depformer_gating depformer_layer_scale depformer_norm
        depformer_kv_repeat depformer_low_rank_embeddings depformer_cross_attention
        depformer_weights_per_step_schedule lora lora_name lora_rank model_id
        tts_config stt_config lm_gen_config.use_sampling lm_gen_config.check
        {_LUT}.init_scale {_LUT}.force_linear {_LUT}.pad_empty {_LUT}.output_bias
        {_LUT}.learn_padding conditioners.description.tensor
    """,
    "stt": """
        model_type dep_q depformer_multi_linear depformer_dim depformer_num_heads
        depformer_weights_per_step_schedule extra_heads_num_heads extra_heads_dim fuser
        cross_attention stt_config stt_config.audio_delay_seconds stt_config.other
        stt_config.audio_silence_prefix_seconds tts_config
    """,
    "tts": """
        model_type cross_attention demux_second_stream existing_text_padding_id
        text_card_out lm_gen_config model_id.sig fuser.sum fuser.cross
        fuser.cross_attention_pos_emb fuser.cross_attention_pos_emb_scale
        tts_config.audio_delay tts_config.second_stream_ahead tts_config.multistream
        tts_config.max_speakers
    """,
    "codec": """
        other seanet.activation_params seanet.norm_params quantizer.n_q_semantic
        quantizer.q_dropout quantizer.decay transformer.kv_repeat transformer.betas
        transformer.cross_attention transformer.checkpointing
        transformer.positional_scale
    """,
}
# What scripts/import_pytorch.py wrote, from April 2025 on, and a few more that differ.
SPELLINGS = {
    "hibiki": {
        "cross_attention": [False],
        "depformer_dim_feedforward": [48, [48, 48], [48, 24]],
        "depformer_weights_per_step_schedule": [[0, 1], [0, 0]],
        "depformer_norm": ["layer_norm"],
        "depformer_max_period": [10000],
        "depformer_gating": ["silu"],
        "positional_embedding": ["rope_concat", "none"],
        "norm": ["rms_norm"],
        "model_id": [{"sig": "37c6cfd6", "epoch": 200}],
        "tts_config": [{"audio_delay": 1.28, "multistream": False}],
    },
    "stt": {"tts_config": [{"audio_delay": 0.5, "second_stream_ahead": 0}]},
    "tts": {
        "cross_attention": [["speaker_wavs"]],
        "fuser.sum": [["cfg", "control"], ["cfg"]],
        "tts_config.multistream": [False],
    },
    "codec": {
        "transformer.context": [2, 3, 7],
        "seanet.activation_params": [{"alpha": 1.0}],
    },
}
_OFF = [None, 0, "", [], {}]
# Kyutai's code runs these, and we do not.
NOT_IMPLEMENTED = {
    # Other layers, or other arithmetic.
    ("hibiki", "norm"): [ABSENT],
    ("hibiki", "positional_embedding"): [ABSENT],
    ("hibiki", "causal"): _OFF,
    ("hibiki", "layer_scale"): [0, 1],
    ("hibiki", "norm_emb"): [1],
    ("hibiki", "bias_proj"): [1],
    ("hibiki", "skip_self_attn"): [1],
    ("hibiki", "depformer_layer_scale"): [0, 1],
    ("hibiki", "depformer_multi_linear"): [*_OFF, ABSENT],
    ("hibiki", "depformer_pos_emb"): [ABSENT],
    ("hibiki", "depformer_dim_feedforward"): [[48, 24]],
    ("hibiki", f"{_LUT}.dim"): [0],
    ("hibiki", f"{_LUT}.possible_values"): [None, ABSENT],
    ("hibiki", f"{_LUT}.learn_padding"): _OFF,
    ("hibiki", f"{_LUT}.force_linear"): _OFF,
    ("tts", "tts_config.multistream"): [1],
    ("codec", "seanet.ratios"): [[]],
    ("codec", "seanet.true_skip"): _OFF,
    ("codec", "transformer.causal"): [*_OFF, ABSENT],
    ("codec", "transformer.context"): [1],  # less than a frame
    ("codec", "transformer.positional_embedding"): [ABSENT],
    # The parts do not fit the task, the codec or the tokenizer.
    ("hibiki", "dep_q"): [0],
    ("hibiki", "card"): [ABSENT],
    ("hibiki", "text_card"): [ABSENT],
    ("stt", "dep_q"): [1],
    ("stt", "model_type"): [1],
    ("tts", "model_type"): [1],
    ("codec", "quantizer.bins"): [1, ABSENT],
}


def paths(values, prefix=""):
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from paths(value, f"{prefix}{key}.")


def keys(kind):
    own = {"hibiki": paths(CONFIGS["hibiki"]), "codec": paths(MIMI)}.get(kind, [])
    own = [path for path in own if path != "mimi_config_name"]
    return dict.fromkeys([*own, *MORE_KEYS[kind].split(), *SPELLINGS[kind]])


def changed(values, path, value):
    whole = section = copy.deepcopy(values)
    *parents, key = path.split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    if value is ABSENT:
        del section[key]
    return whole


@pytest.fixture(scope="module")
def bases(work):
    return {
        kind: seeded.write_checkpoint(work / f"tiny-{kind}", config, MIMI, False)
        for kind, config in CONFIGS.items()
    }


@pytest.fixture(scope="module")
def mimi(bases):
    return oracle.checkpoint_info(bases["tts"]).get_mimi()


@pytest.fixture(scope="module")
def voice(work):
    return seeded.write_voice(work / "tiny.safetensors", CONFIGS["tts"], 0, frames=3)


@pytest.fixture(autouse=True)
def quick_loading(monkeypatch):
    """Their loader draws random weights before it reads the real ones."""
    monkeypatch.setattr(LMModel, "_init_weights", lambda _: None)


def reference(kind, folder, path, value, mimi, voice):
    """Writes the variant. Returns what their code gives for it, or None if it fails."""
    codec = kind == "codec"
    values = changed(MIMI if codec else CONFIGS[kind], path, value)
    (folder / ("mimi.json" if codec else "config.json")).write_text(json.dumps(values))
    if values.get("lora"):
        return None  # with no adapter, they make a random one

    def run():
        if codec:
            return differential.their_round_trip(folder)
        steps, settings = differential.their_steps(folder, mimi, voice)
        assert all(logits.isfinite().all() for step in steps for _, logits in step)
        return steps, settings

    try:
        return run()
    except Exception as error:
        if "loading state_dict" not in str(error):
            return None
    with suppress(Exception):  # again, on weights that fit
        if codec:
            seeded.write_mimi(folder / loaders.MIMI_NAME, values, False)
        else:
            seeded.write_lm(folder / loaders.MOSHI_NAME, values, False)
        return run()


@pytest.fixture(scope="module")
def our_logits():
    """Most variants are read as the same model, which need not run again."""
    known = {}

    def logits(checkpoint, steps, voice):
        config, weights = checkpoint.config, checkpoint.lm_tensors.path.read_bytes()
        tokens = str([tokens for step in steps for tokens, _ in step])
        key = (config.model_type, config.lm, weights, tokens)
        if key not in known:
            known[key] = list(differential.our_logits(checkpoint, steps, voice))
        return known[key]

    return logits


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize(
    ("kind", "path"), [(kind, path) for kind in CONFIGS for path in keys(kind)]
)
@torch.no_grad()
def test_what_their_loader_takes(bases, mimi, voice, our_logits, tmp_path, kind, path):
    folder = shutil.copytree(bases[kind], tmp_path / "checkpoint")
    voice, refused = voice if kind == "tts" else None, []
    for value in [*VALUES, *SPELLINGS[kind].get(path, [])]:
        theirs = reference(kind, folder, path, value, mimi, voice)
        assert theirs or value in VALUES, value
        try:
            ours = open_model(folder)  # any other exception is a fault too
        except MoshiError as error:
            if theirs:
                refused.append(value)
                assert path.rpartition(".")[2] in str(error), value
            continue
        if theirs and kind == "codec":
            assert differential.same_round_trip(ours, *theirs), value
        elif theirs:
            steps, settings = theirs
            logits = our_logits(ours, steps, voice)
            assert differential.same_logits(steps, logits), value
            assert settings.items() <= differential.our_settings(ours.config).items(), (
                value
            )
    assert refused == NOT_IMPLEMENTED.get((kind, path), [])


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("hibiki", "context", 2),
        ("hibiki", "fuser.sum", []),
        ("stt", "max_period", 10),
        ("tts", "tts_config.max_speakers", 1),
        ("codec", "transformer.context", 3),
    ],
)
@torch.no_grad()
def test_control_a_setting_that_is_not_followed_shows(
    bases, mimi, voice, tmp_path, kind, path, value
):
    folder = shutil.copytree(bases[kind], tmp_path / "checkpoint")
    voice = voice if kind == "tts" else None
    theirs = reference(kind, folder, path, value, mimi, voice)
    for source, same in ((folder, True), (bases[kind], False)):
        ours = open_model(source)
        if kind == "codec":
            assert differential.same_round_trip(ours, *theirs) == same
        else:
            logits = differential.our_logits(ours, theirs[0], voice)
            assert differential.same_logits(theirs[0], logits) == same


def test_an_odd_config_exports_and_gives_their_tokens(family, pcm, wav):
    model = family.odd
    ours, audio = run_greedily(model.bundle, "--audio_path", wav, "--max_tail", 0.8)
    theirs = oracle.run(model.checkpoint, pcm, 10)
    assert ours["input_codes"] == theirs.input_codes and ours["frames"] == theirs.frames
    assert oracle.snr(theirs.audio, audio) > 80
    assert ours["frames"] != oracle.run(model.checkpoint, pcm, 10, context=2).frames
