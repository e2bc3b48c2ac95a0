# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What quantizing costs a trained transformer: SmolLM2, carried into Kyutai's layout.

    python -m benchmarks.yardstick [VARIANT ...]

Each variant is exported, and scored in the C++ runner against transformers. The model
hears nothing, so calibration sees only text that it writes itself.
"""

import argparse
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples.models.moshi import Session, bundle_info, export
from examples.models.moshi.common.audio import create_wav
from tests import published, seeded, speech

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
# `seconds` is of calibration audio.
VARIANTS: dict[str, dict[str, Any]] = {
    "none": {"quantize": "none"},
    "int8": {"quantize": "int8"},
    "int6": {"quantize": "int6"},
    "int4": {},
    "int4-5s": {"seconds": 5},
    "int4-1min": {"seconds": 60},
    "4-bit-head": {"qlinear": "8da4w"},
    "int8-cache-alone": {"quantize": "none", "kv_cache": "int8"},
    "8-bit-tables-alone": {"quantize": "none", "qembedding": "8w"},
}


class Score(NamedTuple):
    kl: float  # nats, from transformers' distribution
    top1: float


@cache
def _reference() -> Any:
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    return model.requires_grad_(False)


def write_checkpoint(folder: Path) -> Path:
    """A speech-to-text model whose audio embeddings are zero."""
    sizes, theirs = _reference().config, _reference().state_dict()
    dim = sizes.hidden_size
    config = published.STT_1B | {
        "dim": dim,
        "num_heads": sizes.num_attention_heads,
        "kv_repeat": sizes.num_attention_heads // sizes.num_key_value_heads,
        "num_layers": sizes.num_hidden_layers,
        # Kyutai's gated layers take two thirds of this, unless it is exactly 4.
        "hidden_scale": (1.5 * sizes.intermediate_size + 1.25) / dim,
        "text_card": sizes.vocab_size,
        "context": 512,
        "positional_embedding": "rope_concat",
        "max_period": sizes.rope_parameters["rope_theta"],
        "norm": "rms_norm",
        "card": 64,
        "n_q": 2,
        "delays": [0, 0, 0],
        "mimi_config_name": "mimi.json",
        "lm_gen_config": {"temp": 1, "temp_text": 1, "top_k": 250, "top_k_text": 250},
    }

    def stacked(prefix: str, names: str) -> torch.Tensor:
        return torch.cat([theirs[f"{prefix}{name}.weight"] for name in names.split()])

    table = theirs["model.embed_tokens.weight"]
    state = {
        "text_emb.weight": torch.cat([table, table[None, sizes.bos_token_id]]),
        "text_linear.weight": theirs["lm_head.weight"],
        "out_norm.alpha": theirs["model.norm.weight"].view(1, 1, dim),
        **{f"emb.{i}.weight": torch.zeros(65, dim) for i in range(2)},
    }
    for i in range(sizes.num_hidden_layers):
        at = f"model.layers.{i}."
        layer = {
            "norm1.alpha": stacked(at, "input_layernorm").view(1, 1, dim),
            "norm2.alpha": stacked(at, "post_attention_layernorm").view(1, 1, dim),
            "self_attn.in_proj_weight": stacked(
                at + "self_attn.", "q_proj k_proj v_proj"
            ),
            "self_attn.out_proj.weight": stacked(at, "self_attn.o_proj"),
            "gating.linear_in.weight": stacked(at + "mlp.", "gate_proj up_proj"),
            "gating.linear_out.weight": stacked(at, "mlp.down_proj"),
        }
        state |= {f"transformer.layers.{i}.{k}": v for k, v in layer.items()}
    seeded.write_checkpoint(folder, config, seeded.small_mimi([8, 6, 5, 4]))
    save_file(state, folder / "model.safetensors")
    return folder


@cache
def _passages() -> list[tuple[list[int], torch.Tensor]]:
    """Each one's tokens, and transformers' log probabilities before each."""
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), _reference()
    passages = []
    for text in Path(__file__).with_name("prose.txt").read_text().strip().split("\n\n"):
        tokens = tokenizer(text).input_ids
        logits = model(torch.tensor([[model.config.bos_token_id, *tokens[:-1]]])).logits
        passages.append((tokens, logits[0].log_softmax(1)))
    return passages


def score(bundle: Path) -> Score:
    divergences, same = [], []
    with Session(bundle) as session:
        for tokens, theirs in _passages():
            session.reset()
            logits = np.stack([session.score([0, 0], [t]).text_logits for t in tokens])
            ours = torch.from_numpy(logits).log_softmax(1)
            divergences += (theirs.exp() * (theirs - ours)).sum(1).tolist()
            same += (theirs.argmax(1) == ours.argmax(1)).tolist()
    return Score(float(np.mean(divergences)), float(np.mean(same)))


def export_variant(checkpoint: Path, variant: str) -> Path:
    options = dict(VARIANTS[variant])
    if seconds := options.pop("seconds", 0):
        options["calibration_audio"] = checkpoint.with_name(f"{seconds}.wav")
        with create_wav(options["calibration_audio"], speech.RATE) as write:
            write(np.resize(speech.seconds(5), seconds * speech.RATE))
    return export(checkpoint, checkpoint.with_name(variant), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", help=f"of {', '.join(VARIANTS)}")
    parser.add_argument("--work", type=Path, default=Path("build/yardstick"))
    args = parser.parse_args()
    checkpoint = write_checkpoint(args.work / "checkpoint")
    for variant in args.variants or VARIANTS:
        bundle = export_variant(checkpoint, variant)
        size, (kl, top1) = bundle_info(bundle)["bundle_bytes"], score(bundle)
        print(
            f"{variant:20}{size / 1e6:6.0f} MB  KL {kl:.3g}  top-1 {top1:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
