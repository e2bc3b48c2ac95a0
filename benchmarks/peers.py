# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Times one other implementation, in a process of its own, and prints JSON.

python -m benchmarks.peers pytorch|rustymimi|bandwidth CHECKPOINT THREADS FRAMES
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from testbed import speech

_WARMUP = 10
_FRAME = 1920


def _time(stages: dict[str, Callable[[Any], Any]], frames: int) -> dict[str, float]:
    """Median milliseconds, for stages that each take the output of the one before."""
    times = []
    pcm = np.resize(speech.seconds(10), (_WARMUP + frames, 1, 1, _FRAME))
    for value in pcm:
        marks = [time.perf_counter()]
        for stage in stages.values():
            value = stage(value)
            marks.append(time.perf_counter())
        times.append([b - a for a, b in pairwise(marks)] + [marks[-1] - marks[0]])
    medians = 1000 * np.median(times[_WARMUP:], 0)
    return dict(zip([*stages, "total"], medians.tolist(), strict=True))


def pytorch(checkpoint: Path, threads: int, frames: int) -> dict[str, float]:
    """Kyutai's defaults: the model in bf16, Mimi in float.

    It attends over its whole cache through a mask, so the window need not be filled.
    """
    import torch

    from testbed import oracle

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    info = oracle.checkpoint_info(checkpoint)
    if info.model_type == "tts":
        return _pytorch_speech(info, frames)
    mimi, tokenizer = info.get_mimi(), info.get_text_tokenizer()
    generator = oracle.InferenceState(
        info, mimi, tokenizer, info.get_moshi(), 1, 1.0, "cpu", **info.lm_gen_config
    ).lm_gen
    while generator.step(torch.zeros(1, mimi.num_codebooks, 1).long()) is None:
        pass
    stages = {
        "encode": lambda pcm: mimi.encode(torch.from_numpy(pcm)),
        "model": generator.step,
    }
    if info.model_type != "stt":
        stages["decode"] = lambda tokens: mimi.decode(tokens[:, 1:])
    return _time(stages, frames)


def _pytorch_speech(info: Any, frames: int) -> dict[str, float]:
    """Every codebook, and no guidance. A model that needs a voice gets 10 s of one."""
    from moshi.models.tts import TTSModel

    from testbed import seeded

    tts = TTSModel.from_checkpoint_info(info, n_q=info.lm_config["n_q"])
    lead = tts.delay_steps + max(tts.lm.delays)
    tts.max_gen_length = lead + _WARMUP + frames
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "voice.safetensors"
        voices = []
        if tts.multi_speaker:
            voices.append(seeded.write_voice(path, info.raw_config, 0, frames=125))
        conditions = tts.make_condition_attributes(voices, 2.0 if voices else None)
    marks = []

    def decode(frame: Any) -> None:
        if frame[:, 1:].min() >= 0:
            tts.mimi.decode(frame[:, 1:])
            marks.append(time.perf_counter())

    script = tts.prepare_script([tts.max_gen_length * "word "], 1)
    with tts.mimi.streaming(1):
        start = time.perf_counter()
        tts.generate([script], [conditions], on_frame=decode)
    return {
        "total": 1000 * float(np.median(np.diff(marks[_WARMUP:]))),
        "first_audio": 1000 * (marks[0] - start),
    }


def rustymimi(checkpoint: Path, threads: int, frames: int) -> dict[str, float]:
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    import rustymimi

    (weights,) = checkpoint.glob("tokenizer-*.safetensors")
    codec = rustymimi.Tokenizer(str(weights), num_codebooks=8)
    return _time({"encode": codec.encode_step, "decode": codec.decode_step}, frames)


def bandwidth(_checkpoint: Path, threads: int, _frames: int) -> dict[str, float]:
    """Reads a gigabyte again and again: the machine's own speed, and its own jitter."""
    from concurrent.futures import ThreadPoolExecutor

    parts = np.array_split(np.ones(125_000_000, np.int64), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(500):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    p50, p99 = np.percentile(seconds, [50, 99])
    return {"gb_per_second": 1 / p50, "p99_over_p50": p99 / p50}


if __name__ == "__main__":
    peer, folder, *counts = sys.argv[1:]
    peers = {"pytorch": pytorch, "rustymimi": rustymimi, "bandwidth": bandwidth}
    print(json.dumps(peers[peer](Path(folder), *map(int, counts))))
