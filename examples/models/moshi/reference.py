# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Runs Kyutai's own `moshi` package on a checkpoint, and records every stage."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .checkpoint import Checkpoint
from .errors import MoshiError
from .session import Samples

INSTALL = "pip install einops sphn && pip install --no-deps moshi==0.2.13"
_TAIL_FRAMES = 50


@dataclass
class Step:
    """One step of the language model: what it read, weighed and chose."""

    input_codes: list[int]
    logits: list[Samples] = field(default_factory=list)  # text, then each codebook
    chosen: list[int] = field(default_factory=list)
    hidden: Samples | None = None  # the temporal transformer's output


@dataclass
class Trace:
    encoded: list[tuple[Samples, list[int]]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    decoded: list[tuple[list[int], Samples]] = field(default_factory=list)


def require_reference() -> None:
    os.environ.setdefault("NO_TORCH_COMPILE", "1")
    try:
        import moshi.run_inference  # noqa: F401
    except ImportError as error:
        raise MoshiError(
            f"verify needs Kyutai's package ({error}); run: {INSTALL}"
        ) from error


@torch.no_grad()
def trace_reference(checkpoint: Checkpoint, pcm: Samples, dtype: str) -> Trace:
    """Samples as the checkpoint says, with a fixed seed: greedy speech falls silent."""
    from moshi.models import LMGen
    from moshi.run_inference import get_condition_tensors

    info = _checkpoint_info(checkpoint)
    mimi, model = info.get_mimi(), info.get_moshi(dtype=getattr(torch, dtype))
    trace = Trace()

    def keep_logits(head: Any, inputs: Any, logits: torch.Tensor) -> None:
        trace.steps[-1].logits.append(logits.float().flatten().numpy())
        if head is model.text_linear:
            trace.steps[-1].hidden = inputs[0].float().flatten().numpy()

    def keep_tokens(tokens: torch.Tensor) -> None:
        trace.steps[-1].chosen += tokens.flatten().tolist()

    for head in (model.text_linear, *model.linears):
        head.register_forward_hook(keep_logits)
    generator = LMGen(
        model,
        condition_tensors=get_condition_tensors(info.model_type, model, 1, 1.0),
        on_text_hook=keep_tokens,
        on_audio_hook=keep_tokens,
        **info.lm_gen_config,
    )
    config, size = checkpoint.config.lm, mimi.frame_size

    def encode(frame: Samples) -> list[int]:
        codes = mimi.encode(torch.from_numpy(frame)[None, None]).flatten().tolist()
        trace.encoded.append((frame, codes[: config.input_codebooks]))
        return trace.encoded[-1][1]

    def step(codes: list[int]) -> int | None:
        trace.steps.append(Step(codes))
        tokens = generator.step(torch.tensor(codes)[None, :, None])
        if tokens is None:
            return None
        audio = mimi.decode(tokens[:, 1:]).flatten().numpy()
        trace.decoded.append((tokens.flatten().tolist()[1:], audio))
        return int(tokens[0, 0])

    with torch.random.fork_rng([]), mimi.streaming(1), generator.streaming(1):
        torch.manual_seed(0)
        for frame in np.pad(pcm, (0, -len(pcm) % size)).reshape(-1, size):
            codes = encode(frame)
            if not trace.steps:
                step(codes)
            step(codes)
        if info.model_type == "hibiki":
            codes = config.input_codebooks * [config.card]
            for _ in range(_TAIL_FRAMES):
                if step(codes) == checkpoint.tokenizer.eos_id():
                    break
                codes = encode(np.zeros(size, np.float32))
    return trace


def _checkpoint_info(checkpoint: Checkpoint) -> Any:
    from moshi.models.loaders import CheckpointInfo

    source, codec_config = checkpoint.source, checkpoint.config.mimi_config_name
    files = (
        checkpoint.lm_tensors.path,
        checkpoint.mimi_tensors.path,
        checkpoint.tokenizer_path,
    )
    config = source.find("config.json")
    if config is None:
        return CheckpointInfo(*files)
    # With every file given, it downloads nothing.
    return CheckpointInfo.from_hf_repo(
        source.name,
        *files,
        config,
        source.require(codec_config) if codec_config else None,
    )
