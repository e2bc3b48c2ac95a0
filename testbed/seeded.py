# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Seeded checkpoints in Kyutai's format. Kyutai's own package gives names and shapes."""

import copy
import io
import json
import math
import os
import re

os.environ["NO_TORCH_COMPILE"] = "1"

import numpy as np
import sentencepiece
import torch
from moshi.models import loaders
from safetensors.torch import save_file

from . import published

_NAMES = {
    "moshi_name": loaders.MOSHI_NAME,
    "mimi_name": loaders.MIMI_NAME,
    "tokenizer_name": loaders.TEXT_TOKENIZER_NAME,
}
_SMALL = {
    "dim": 64,
    "num_heads": 2,
    "num_layers": 2,
    "card": 64,
    "text_card": 300,
    "depformer_dim": 32,
    "depformer_num_heads": 2,
    "depformer_num_layers": 2,
    "mimi_config_name": "mimi.json",
}
SMALL_HIBIKI = {
    **published.HIBIKI_1B,
    **_SMALL,
    "context": 12,
    "n_q": 6,
    "dep_q": 3,
    "delays": [0, 0, 2, 2, 0, 2, 2],
}
# A feed-forward of exactly four times the width takes the 21/8 rule.
SMALL_MOSHI = {
    **published.MOSHI_7B,
    **_SMALL,
    "context": 10,
    "hidden_scale": 4,
    "depformer_dim_feedforward": 96,
    "n_q": 4,
    "dep_q": 2,
    "delays": [0, 0, 1, 0, 1],
}
_SHARED_SET = {
    "n_q": 6,
    "dep_q": 3,
    "delays": SMALL_HIBIKI["delays"],
    "context": 12,
    "num_layers": 1,
    "depformer_num_layers": 1,
    "depformer_weights_per_step_schedule": [0, 1, 1],
}
SMALL_HIBIKI_2B = {
    **published.HIBIKI_2B,
    **_SMALL,
    **_SHARED_SET,
    "depformer_dim_feedforward": 96,
    "depformer_low_rank_embeddings": 8,
}
SMALL_HIBIKI_ZERO = {**published.HIBIKI_ZERO, **_SMALL, **_SHARED_SET, "num_heads": 4}
# Values that Kyutai's code reads by their truth, and sizes at their least.
SMALL_ODD = {
    **SMALL_HIBIKI,
    **dict.fromkeys(["causal", "depformer_multi_linear", "demux_second_stream"], 1),
    **dict.fromkeys(["bias_proj", "lora", "cross_attention", "text_card_out"]),
    **dict.fromkeys(["context", "num_layers", "depformer_num_layers", "dep_q"], 1),
    "n_q": 3,
    "delays": [0, 1, 0, 1],
    "lora_name": "",
    "fuser": {"sum": [], "cross": ""},
}
SMALL_PERSONAPLEX = {
    **SMALL_MOSHI,
    "model_type": "personaplex",
    "card": 2048,
    "dep_q": 4,
    "context": 40,
    "num_layers": 1,
    "depformer_num_layers": 1,
}
SMALL_STT = {
    **published.STT_1B_VAD,
    **_SMALL,
    "context": 12,
    "text_card": 900,
    "n_q": 3,
    "delays": 4 * [0],
    "stt_config": {"audio_delay_seconds": 0.5, "audio_silence_prefix_seconds": 1.0},
}
_SMALL_TTS = {
    **_SMALL,
    **_SHARED_SET,
    "n_q": 3,
    "delays": [0, 0, 2, 2],
    "depformer_dim_feedforward": 96,
    "depformer_low_rank_embeddings": 8,
    "tts_config": {"audio_delay": 0.4, "second_stream_ahead": 2},
}
SMALL_TTS = {**published.TTS_0_75B, **_SMALL_TTS}
SMALL_TTS_VOICES = {
    **published.TTS_1_6B,
    **_SMALL_TTS,
    "num_layers": 2,
    "conditioners": {
        **published.TTS_1_6B["conditioners"],
        "speaker_wavs": {"type": "tensor", "tensor": {"dim": 24}},
    },
}


def small_mimi(ratios, bins=64, **seanet):
    config = copy.deepcopy(loaders._mimi_config)
    config["seanet"].update(dimension=32, n_filters=4, ratios=ratios, **seanet)
    config["quantizer"].update(
        dimension=16, n_q=4, bins=bins, input_dimension=32, output_dimension=32
    )
    config["transformer"].update(
        d_model=32,
        num_heads=2,
        num_layers=1,
        context=9,
        dim_feedforward=64,
        input_dimension=32,
        output_dimensions=[32],
    )
    return config


def write_checkpoint(folder, config, mimi_config=None, old_names=True, seed=0):
    """`old_names` picks the older key spelling, which Kyutai's repositories have."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if mimi_config:
        (folder / config["mimi_config_name"]).write_text(json.dumps(mimi_config))
    names = {key: folder / config.get(key, name) for key, name in _NAMES.items()}
    write_tokenizer(names["tokenizer_name"], config["text_card"])
    write_mimi(names["mimi_name"], mimi_config, old_names, seed)
    write_lm(names["moshi_name"], config, old_names, seed)
    return folder


def write_lm(path, config, old_names=True, seed=0):
    state = _fill(lm_template(config), torch.bfloat16, seed)
    save_file(_respell(state) if old_names else state, path)


def lm_template(config):
    """The reference model's tensors, without storage."""
    kwargs = {
        key: copy.deepcopy(value)
        for key, value in config.items()
        if not re.search("^model_|_config$|_name$", key)
    }
    with torch.device("meta"):
        return loaders.get_moshi_lm(None, kwargs, device="meta").state_dict()


def write_mimi(path, config=None, old_names=True, seed=0):
    state = _fill(
        loaders.get_mimi(None, config, num_codebooks=2).state_dict(),
        torch.float32,
        seed,
    )
    save_file(_respell(state) if old_names else state, path)
    return path


def transformers_mimi():
    from transformers import MimiConfig, MimiModel

    config = MimiConfig(
        hidden_size=32,
        upsample_groups=32,
        num_filters=4,
        upsampling_ratios=[32, 30],
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        intermediate_size=64,
        codebook_size=64,
        codebook_dim=16,
        vector_quantization_hidden_dimension=16,
        num_quantizers=4,
    )
    torch.manual_seed(0)
    model = MimiModel(config).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        if name.endswith(("embed_sum", ".scale")):
            tensor.normal_(0, 0.3)
        elif name.endswith(("cluster_usage", "norm.weight")):
            tensor.uniform_(0.8, 1.2)
        elif name.endswith("bias"):
            tensor.normal_(0, 0.02)
        elif tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
    first = next(p for p in model.parameters() if p.shape[1:] == (1, 7))
    first *= 8  # speech must outweigh the biases
    return model


def write_adapter(path, config, seed=1):
    """What moshi-finetune saves with `ft_embed`: LoRA on every linear layer, and whatever
    has "emb" in its name, which takes in the layers inside low-rank tables."""
    template = lm_template({**config, "lora": True, "lora_rank": 4})
    kept = {k: v for k, v in template.items() if "lora_" in k or "emb" in k}
    state = _fill(kept, torch.bfloat16, seed)
    save_file({k: v / 8 if "lora_B" in k else v for k, v in state.items()}, path)
    return path


def write_voice(path, config, seed, frames=30):
    dim = config["conditioners"]["speaker_wavs"]["tensor"]["dim"]
    generator = torch.Generator().manual_seed(seed)
    save_file({"speaker_wavs": torch.randn(1, dim, frames, generator=generator)}, path)
    return path


def write_tokenizer(path, size, byte_fallback=True):
    """With Kyutai's special ids: unknown 0, start 1, end 2, pad 3."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyzé"[: 27 if size > 1000 else 8]))
    words = ("".join(random.choice(letters, 6)) for _ in range(4 * size))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=words,
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        pad_id=3,
        byte_fallback=byte_fallback,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())


def _fill(template, dtype, seed):
    """Default initialisation hides mistakes, so gains, scales and codebooks all vary."""
    generator = torch.Generator().manual_seed(seed)
    state = {}
    for name, like in template.items():
        value = torch.randn(like.shape, generator=generator)
        if name.endswith("_initialized"):
            value = torch.ones(1)
        elif name.endswith("cluster_usage"):
            value = 2 + 0.05 * value
        elif re.search(r"alpha$|norm(\d|_cross|s\.\d+)\.weight$", name):
            value = 1 + 0.2 * value
        elif name.endswith((".scale", "embedding_sum")):
            value *= 0.3
        elif name.endswith("bias"):
            value *= 0.02
        elif re.search(r"emb(\.\d+|ed)?\.weight$", name):
            value *= 0.3
        elif "convtr" in name:
            value /= math.sqrt(2 if "upsample" in name else 2 * like.shape[0])
        else:
            value /= math.sqrt(like[0].numel())
        if name == "encoder.model.0.conv.conv.weight":
            value *= 8  # speech is quiet, and must outweigh the biases
        if name == "text_linear.weight" and len(value) < 1000:
            value[2] *= 3  # so that the text ends now and then, too early as well
        if name.startswith("extra_heads."):
            value *= 3  # so that a turn ends now and then
        state[name] = value.to(dtype)
    return state


def _respell(state):
    stacks = {}
    for name in list(state):
        old = re.sub(r"in_projs\.\d+\.weight", "in_proj_weight", name)
        old = re.sub(r"out_projs\.\d+\.", "out_proj.", old)
        stacks.setdefault(old, []).append(state.pop(name))
    joined = {}
    for name in list(stacks):
        parts = stacks.pop(name)
        joined[name] = parts[0] if len(parts) == 1 else torch.cat(parts)
    return joined
