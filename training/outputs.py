# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Writes the checkpoint, the demo clip and the test takes."""

import json
from pathlib import Path

import numpy as np
import soundfile
import torch
from moshi.models import LMModel, MimiModel
from safetensors.torch import save_file

from . import codec, language_model, tokenizer
from .speech import ENGLISH, SAMPLE_RATE, Takes

CLIP_DIGITS = [3, 1, 4, 0, 7, 9]


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_checkpoint(folder: Path, model: LMModel, mimi: MimiModel) -> None:
    names = {
        "moshi_name": "model.safetensors",
        "mimi_name": "mimi.safetensors",
        "mimi_config_name": "mimi_config.json",
        "tokenizer_name": "tokenizer.model",
    }
    details = {
        "model_id": {"sig": "digits", "epoch": 1},
        "model_type": "hibiki",
        "lm_gen_config": {"temp": 0.5, "temp_text": 0.4, "top_k": 8, "top_k_text": 4},
    }
    _write_json(folder / "config.json", language_model.CONFIG | details | names)
    _write_json(folder / names["mimi_config_name"], codec.CONFIG)
    weights = {k: v.to(torch.bfloat16) for k, v in model.state_dict().items()}
    save_file(weights, folder / names["moshi_name"])
    save_file(mimi.state_dict(), folder / names["mimi_name"])
    (folder / names["tokenizer_name"]).write_bytes(tokenizer.train())


def write_clip(folder: Path, takes: Takes) -> None:
    pause = np.zeros(int(0.45 * SAMPLE_RATE), np.float32)
    parts = [part for digit in CLIP_DIGITS for part in (takes[digit], pause)]
    audio = np.concatenate([pause, *parts])
    soundfile.write(folder / "clip.wav", audio, SAMPLE_RATE, "PCM_16")
    (folder / "clip.txt").write_text(" ".join(ENGLISH[d] for d in CLIP_DIGITS) + "\n")


def write_test_takes(folder: Path, speakers: list[Takes]) -> None:
    index = []
    start = 0
    for takes in speakers:
        for digit, take in enumerate(takes):
            index.append({"digit": digit, "start": start, "end": start + len(take)})
            start += len(take)
    audio = np.concatenate([take for takes in speakers for take in takes])
    soundfile.write(folder / "digits.flac", audio, SAMPLE_RATE, "PCM_16")
    _write_json(folder / "digits.json", index)
