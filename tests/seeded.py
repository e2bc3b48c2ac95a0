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

HIBIKI_1B = {
    "model_type": "hibiki",
    "dim": 2048,
    "num_heads": 16,
    "num_layers": 16,
    "hidden_scale": 4.125,
    "context": 1500,
    "max_period": 100000.0,
    "card": 2048,
    "text_card": 48000,
    "n_q": 16,
    "dep_q": 8,
    "delays": [0] + 2 * ([0] + 7 * [2]),
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_dim": 1024,
    "depformer_num_heads": 16,
    "depformer_num_layers": 6,
    "depformer_dim_feedforward": None,
    "depformer_multi_linear": True,
    "depformer_weights_per_step": True,
    "depformer_pos_emb": "none",
    "conditioners": {
        "description": {
            "type": "lut",
            "lut": {
                "n_bins": 31,
                "dim": 16,
                "tokenizer": "noop",
                "possible_values": ["very_bad", "bad", "neutral", "good", "very_good"],
            },
        }
    },
    "fuser": {"sum": ["description"], "prepend": [], "cross": []},
    "lm_gen_config": {"temp": 0.8, "temp_text": 0.8, "top_k": 250, "top_k_text": 50},
}

MOSHI_7B = loaders._lm_kwargs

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
    **HIBIKI_1B,
    **_SMALL,
    "context": 12,
    "n_q": 6,
    "dep_q": 3,
    "delays": [0, 0, 2, 2, 0, 2, 2],
}
# A feed-forward of exactly four times the width takes the 21/8 rule.
SMALL_MOSHI = {
    **MOSHI_7B,
    **_SMALL,
    "context": 10,
    "hidden_scale": 4,
    "depformer_dim_feedforward": 96,
    "n_q": 4,
    "dep_q": 2,
    "delays": [0, 0, 1, 0, 1],
}


def small_mimi(ratios, **seanet):
    config = copy.deepcopy(loaders._mimi_config)
    config["seanet"].update(dimension=32, n_filters=4, ratios=ratios, **seanet)
    config["quantizer"].update(
        dimension=16, n_q=4, bins=64, input_dimension=32, output_dimension=32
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


def write_checkpoint(folder, config, mimi_config=None, published=True, seed=0):
    """`published` picks the older key spelling, which Kyutai's repositories have."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if mimi_config:
        (folder / config["mimi_config_name"]).write_text(json.dumps(mimi_config))
    write_tokenizer(folder / loaders.TEXT_TOKENIZER_NAME, config["text_card"])
    write_mimi(folder / loaders.MIMI_NAME, mimi_config, published, seed)
    state = _fill(lm_template(config), torch.bfloat16, seed)
    save_file(_respell(state) if published else state, folder / loaders.MOSHI_NAME)
    return folder


def lm_template(config):
    """The reference model's tensors, without storage."""
    extras = ("model_type", "lm_gen_config", "mimi_config_name")
    kwargs = {k: v for k, v in copy.deepcopy(config).items() if k not in extras}
    with torch.device("meta"):
        return loaders.get_moshi_lm(None, kwargs, device="meta").state_dict()


def write_mimi(path, config=None, published=True, seed=0):
    state = _fill(
        loaders.get_mimi(None, config, num_codebooks=2).state_dict(),
        torch.float32,
        seed,
    )
    save_file(_respell(state) if published else state, path)
    return path


def write_tokenizer(path, size):
    """Byte fallback, and Kyutai's special ids: unknown 0, start 1, end 2, pad 3."""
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
        byte_fallback=True,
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
        elif re.search(r"alpha$|norm\d\.weight$", name):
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
