# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What quantizing costs a trained transformer: SmolLM2, carried into Kyutai's layout.

    python -m benchmarks.yardstick [VARIANT ...]

Each variant is exported, and scored in the C++ runner against transformers. The model
hears nothing, so calibration sees only text that it writes itself.

Vulkan's variants need a runner with that back end, and run only when named. Core ML runs
only on a Mac, so its variants put the weights that it would get into transformers' model.
"""

import argparse
import copy
import inspect
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples.models.moshi import Session, bundle_info, export
from examples.models.moshi.checkpoint.reader import Checkpoint, open_model
from examples.models.moshi.common.audio.writing import create_audio
from examples.models.moshi.pipeline.calibration import record_inputs
from examples.models.moshi.pipeline.job import Job, make_job
from examples.models.moshi.programs.layers import assign_roles
from examples.models.moshi.programs.plan import plan_programs
from examples.models.moshi.programs.program import load_program
from testbed import published, seeded, speech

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
VULKAN: dict[str, dict[str, Any]] = {
    f"vulkan-{name}": VARIANTS[name] | {"backend": "vulkan"}
    for name in ("none", "int8", "int4", "int4-1min")
}
_BLOCKS = {"backend": "coreml", "compute_units": "cpu_and_gpu"}
_ROWS = {"backend": "coreml", "compute_units": "cpu_and_ne"}
COREML: dict[str, dict[str, Any]] = {
    "coreml-none": _ROWS | {"quantize": "none"},
    "coreml-int8": _ROWS | {"quantize": "int8"},
    "coreml-blocks": _BLOCKS,
    "coreml-blocks-1min": _BLOCKS | {"seconds": 60},
    "coreml-rows": _ROWS,
    "coreml-rows-1min": _ROWS | {"seconds": 60},
}
_THEIR_LAYERS = {
    **{f"attention.w{x}": f"self_attn.{x}_proj" for x in "qkvo"},
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w2": "mlp.down_proj",
    "feed_forward.w3": "mlp.up_proj",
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


def _logits(model: Any, tokens: list[int]) -> torch.Tensor:
    """Before each token."""
    return model(torch.tensor([[model.config.bos_token_id, *tokens[:-1]]])).logits[0]


@cache
def _passages() -> list[list[int]]:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    prose = Path(__file__).with_name("prose.txt").read_text()
    return [tokenizer(text).input_ids for text in prose.strip().split("\n\n")]


@cache
def _truth() -> torch.Tensor:
    logits = [_logits(_reference(), tokens) for tokens in _passages()]
    return torch.cat(logits).log_softmax(1)


def _compare(logits: Iterable[torch.Tensor]) -> Score:
    theirs, ours = _truth(), torch.cat(list(logits)).log_softmax(1)
    divergences = (theirs.exp() * (theirs - ours)).sum(1).double()
    same = (theirs.argmax(1) == ours.argmax(1)).double()
    return Score(float(divergences.mean()), float(same.mean()))


def score(bundle: Path) -> Score:
    logits = []
    with Session(bundle) as session:
        for tokens in _passages():
            session.reset()
            rows = [session.score([0, 0], [token]).text_logits for token in tokens]
            logits.append(torch.from_numpy(np.stack(rows)))
    return _compare(logits)


def _options(checkpoint: Path, variant: str) -> dict[str, Any]:
    options = dict((VARIANTS | VULKAN | COREML)[variant])
    if seconds := options.pop("seconds", 0):
        options["calibration_audio"] = checkpoint.with_name(f"{seconds}.wav")
        with create_audio(options["calibration_audio"], speech.RATE) as write:
            write(np.resize(speech.seconds(5), seconds * speech.RATE))
    return options


def export_variant(checkpoint: Path, variant: str) -> Path:
    options = _options(checkpoint, variant)
    return export(checkpoint, checkpoint.with_name(variant), **options)


def score_weights(checkpoint: Path, variant: str) -> Score:
    """The linear layers as the back end rounds them, with all the arithmetic in float."""
    call = inspect.signature(export).bind(
        checkpoint, "", **_options(checkpoint, variant)
    )
    call.apply_defaults()
    job, source = make_job(call.arguments), open_model(checkpoint)
    assert isinstance(source, Checkpoint)
    (spec,) = (
        spec
        for spec in plan_programs(source, source.config.lm)
        if spec.component == "temporal"
    )
    program = load_program(source, spec)
    ours = program.module
    assign_roles(ours, spec.name, _recordings(job, source))
    backend = job.target.record.transforms()
    backend.prepare(program, job.quantization, job.target)

    model = copy.deepcopy(_reference())

    def carry(our: str, their: str, gain: float = 1) -> None:
        weight = ours.get_parameter(f"{our}.weight").dequantize() * gain
        model.get_submodule(their).weight = torch.nn.Parameter(weight, False)

    carry("heads.text", "lm_head")
    for i in spec.span:
        for our, their in _THEIR_LAYERS.items():
            # Static attention has the scores' scale in its queries.
            gain = model.config.head_dim**0.5 if our.endswith("wq") else 1
            carry(f"transformer.layers.{i}.{our}", f"model.layers.{i}.{their}", gain)
    return _compare(_logits(model, tokens) for tokens in _passages())


_recorded: dict[Any, Path] = {}


def _recordings(job: Job, source: Checkpoint) -> Path | None:
    """They depend on the sample alone."""
    if job.sample.given and job.sample not in _recorded:
        folder = Path(job.sample.audio[0]).with_suffix("")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        specs = plan_programs(source, source.config.lm)
        record_inputs(job, source, specs, folder, lambda _: None)
        _recorded[job.sample] = folder
    return _recorded.get(job.sample)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(VARIANTS | COREML | VULKAN)
    parser.add_argument("variants", nargs="*", help=f"of {names}")
    parser.add_argument("--work", type=Path, default=Path("build/yardstick"))
    args = parser.parse_args()
    checkpoint = write_checkpoint(args.work / "checkpoint")
    for variant in args.variants or VARIANTS | COREML:
        if variant in COREML:
            size, (kl, top1) = "", score_weights(checkpoint, variant)
        else:
            bundle = export_variant(checkpoint, variant)
            size = f"{bundle_info(bundle)['bundle_bytes'] / 1e6:.0f} MB"
            kl, top1 = score(bundle)
        print(f"{variant:20}{size:>9}  KL {kl:.3g}  top-1 {top1:.1%}", flush=True)


if __name__ == "__main__":
    main()
