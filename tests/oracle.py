# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's own inference program, with a recorder around its language model."""

import json
import os
from dataclasses import dataclass, field

os.environ["NO_TORCH_COMPILE"] = "1"

import numpy as np
import torch
from moshi.models import loaders
from moshi.run_inference import InferenceState

FRAME = 1920


@dataclass
class Reference:
    input_codes: list = field(default_factory=list)
    frames: list = field(default_factory=list)
    audio: np.ndarray = None
    capped: bool = False


class _TailCap(Exception):
    pass


def checkpoint_info(folder):
    config = json.loads((folder / "config.json").read_text())
    codec_config = config.get("mimi_config_name")
    return loaders.CheckpointInfo.from_hf_repo(
        "unused/unused",
        folder / config.get("moshi_name", loaders.MOSHI_NAME),
        folder / config.get("mimi_name", loaders.MIMI_NAME),
        folder / config.get("tokenizer_name", loaders.TEXT_TOKENIZER_NAME),
        folder / "config.json",
        codec_config and folder / codec_config,
    )


@torch.no_grad()
def run(folder, pcm, tail_frames=250, context=None):
    """Greedy, in float. Kyutai's loop has no cap on the tail, so the recorder adds one."""
    info = checkpoint_info(folder)
    if context:
        info.lm_config["context"] = context
    mimi, lm = info.get_mimi(), info.get_moshi(dtype=torch.float32)
    state = InferenceState(
        info, mimi, info.get_text_tokenizer(), lm, 1, 1.0, "cpu", use_sampling=False
    )
    pcm = np.pad(pcm, (0, -len(pcm) % FRAME))
    result, audio = Reference(), []
    step, decode = state.lm_gen.step, mimi.decode

    def recorded_step(codes):
        if len(result.input_codes) > len(pcm) // FRAME + tail_frames:
            raise _TailCap
        result.input_codes.append(codes.flatten().tolist())
        tokens = step(codes)
        if tokens is not None:
            result.frames.append(tokens.flatten().tolist())
        return tokens

    def recorded_decode(codes):
        audio.append(decode(codes))
        return audio[-1]

    state.lm_gen.step, mimi.decode = recorded_step, recorded_decode
    try:
        state.run(torch.from_numpy(pcm)[None, None])
    except _TailCap:
        result.capped = True
    del result.input_codes[0]  # the first frame is stepped twice
    result.audio = torch.cat(audio, -1).flatten().numpy()
    return result


def snr(reference, ours):
    return 10 * np.log10(
        np.sum(reference**2) / (np.sum((reference - ours) ** 2) + 1e-30)
    )
