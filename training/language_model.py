# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A small Hibiki and its training."""

import copy
import logging
from typing import Any

import numpy as np
import torch
from moshi.conditioners import ConditionAttributes
from moshi.models import LMModel, loaders
from torch.nn import functional as F

from . import tokenizer
from .codec import CARDINALITY, CODEBOOKS
from .corpus import Source, Voice, sequence
from .optimizer import Optimizer

logger = logging.getLogger(__name__)

BATCH = 12
TEXT_WEIGHT = 3.0

# Every linear layer's input width is a multiple of 32, for 4-bit groups.
CONFIG: dict[str, Any] = {
    "card": CARDINALITY,
    "n_q": 2 * CODEBOOKS,
    "dep_q": CODEBOOKS,
    "delays": [0] + 2 * ([0] + [2] * (CODEBOOKS - 1)),
    "dim": 128,
    "text_card": tokenizer.SIZE,
    "existing_text_padding_id": tokenizer.PAD,
    "num_heads": 4,
    "num_layers": 3,
    "hidden_scale": 4.125,
    "causal": True,
    "layer_scale": None,
    "context": 24,
    "max_period": 10000.0,
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_dim": 64,
    "depformer_num_heads": 2,
    "depformer_num_layers": 1,
    "depformer_dim_feedforward": 192,
    "depformer_multi_linear": True,
    "depformer_pos_emb": "none",
    "depformer_weights_per_step": True,
    "conditioners": {
        "description": {
            "type": "lut",
            "lut": {
                "n_bins": 31,
                "dim": 32,
                "tokenizer": "noop",
                "possible_values": ["very_bad", "bad", "neutral", "good", "very_good"],
            },
        }
    },
    "fuser": {
        "cross_attention_pos_emb": False,
        "cross_attention_pos_emb_scale": 1,
        "sum": ["description"],
        "prepend": [],
        "cross": [],
    },
    "cross_attention": False,
}


def _loss(
    logits: torch.Tensor, codes: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    return F.cross_entropy(logits[mask], codes[mask])


def train(
    sources: list[Source], voice: Voice, steps: int, rng: np.random.Generator
) -> LMModel:
    # The loader writes into the config that it is given.
    model = loaders.get_moshi_lm(None, copy.deepcopy(CONFIG), dtype=torch.float32)
    model.train()
    provider: Any = model.condition_provider
    conditions = [ConditionAttributes({"description": "very_good"}, {})] * BATCH
    with torch.no_grad():
        # At its default size the condition drowns the token embeddings.
        provider.conditioners["description"].output_proj.weight *= 0.1
    optimizer = Optimizer(model, 2e-3, 0.1, steps)
    for step in range(steps):
        chosen = rng.integers(len(sources), size=BATCH)
        batch = np.stack([sequence(sources[i], voice, rng) for i in chosen])
        codes = torch.from_numpy(batch)
        output = model(codes, provider.prepare_and_provide(conditions))
        text = _loss(output.text_logits, codes[:, :1], output.text_mask)
        audio = _loss(output.logits, codes[:, 1 : 1 + CODEBOOKS], output.mask)
        optimizer.step(TEXT_WEIGHT * text + audio)
        with torch.no_grad():
            # Hibiki's loader makes the same replacement.
            model.text_emb.weight[tokenizer.EOS] = model.text_emb.weight[tokenizer.PAD]
        if step % 100 == 0:
            logger.info(
                "model %d: text %.4f, audio %.4f", step, text.item(), audio.item()
            )
    return model.eval()
