# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Records what the language model's linear layers are given, for calibrated rounding.

The runner streams the user's sample through an 8-bit bundle, and files each layer's
inputs. So delays, guidance, voices and sampling are those of a real run.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..backends.target import CPU
from ..checkpoint.reader import Checkpoint
from ..common.audio.reading import load_audio
from ..common.bar import Bar
from ..common.results import Samples
from ..programs.plan import ProgramSpec
from ..programs.schemes import PRESETS
from ..runtime.session import Session
from . import workers
from .job import Job, Sample
from .manifest import write_manifest

# A stream's first frames are unlike the rest, so a long sample makes several.
_STREAM_FRAMES, _STREAM_WORDS = 375, 60
_TAIL_SECONDS = 4.0
_ENOUGH_ROWS = 2  # times the model's width; on the yardstick, more gained nothing

Piece = tuple[Samples | str, bool]  # a stream's input, and whether it has an end


def record_inputs(
    job: Job,
    checkpoint: Checkpoint,
    specs: list[ProgramSpec],
    scratch: Path,
    progress: Callable[[str], None],
) -> str:
    """Leaves a file for each layer in `scratch`. Returns a line on how much it saw."""
    progress("Making an 8-bit stand-in, to calibrate with")
    bundle = scratch / "stand-in"
    bundle.mkdir()
    stand_in = replace(job, quantization=PRESETS["int8"], target=CPU)
    entries = workers.write_programs(
        stand_in, checkpoint, specs, bundle, lambda _: None
    )
    write_manifest(stand_in, checkpoint, specs, bundle, entries)

    pieces, frames = _pieces(job.sample, checkpoint), 0
    label = "Running the calibration sample"
    progress(Bar(label, 0))
    calls = [(bundle, scratch, job.sample.voice, *each) for each in enumerate(pieces)]
    for done, count in enumerate(workers.map_in_worker(CPU, _stream, calls), 1):
        frames += count
        progress(Bar(label, done / len(pieces)))

    mimi = checkpoint.mimi_config
    minutes = mimi.frame_size / mimi.sample_rate / 60
    enough = _ENOUGH_ROWS * checkpoint.config.lm.temporal.dim
    line = f"Calibrated on {frames * minutes:.1f} minutes"
    if frames < enough:
        line += f"; {np.ceil(enough * minutes):.0f} or more would be better"
    return line


def _pieces(sample: Sample, checkpoint: Checkpoint) -> list[Piece]:
    words = (sample.text or "").split()
    pieces: list[Piece] = [
        (" ".join(words[start : start + _STREAM_WORDS]), True)
        for start in range(0, len(words), _STREAM_WORDS)
    ]
    mimi = checkpoint.mimi_config
    size = mimi.frame_size * min(_STREAM_FRAMES, checkpoint.config.lm.temporal.context)
    for path in sample.audio:
        pcm = load_audio(path, mimi.sample_rate)
        for start in range(0, len(pcm), size):
            pieces.append((pcm[start : start + size], start + size >= len(pcm)))
    return pieces


def _stream(
    bundle: Path, folder: Path, voice: str | Path | None, seed: int, piece: Piece
) -> int:
    """Returns the frames run. Call it in a worker: it sets a variable."""
    os.environ["MOSHI_RECORD"] = str(folder)
    chunk, ends = piece
    with Session(bundle, seed=seed, max_tail=_TAIL_SECONDS * ends) as session:
        if voice:
            session.set_voice(voice)
        session.run(chunk)
        return session.stats().frames
