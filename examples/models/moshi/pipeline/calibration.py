# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Streams the user's sample through an 8-bit copy of the model, to calibrate with.

The runner does it, so delays, guidance, voices and sampling are those of a real run.
Rounding needs each linear layer's inputs, and QNN's quantizer each transformer's.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.target import CPU, Target
from ..checkpoint.reader import Checkpoint
from ..common.audio.reading import load_audio
from ..common.bundle.manifest import MANIFEST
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

    pieces, variables = _pieces(job.sample, checkpoint), {"MOSHI_RECORD": str(scratch)}
    frames = _run(bundle, job, pieces, variables, progress)
    mimi = checkpoint.mimi_config
    minutes = mimi.frame_size / mimi.sample_rate / 60
    enough = _ENOUGH_ROWS * checkpoint.config.lm.temporal.dim
    line = f"Calibrated on {frames * minutes:.1f} minutes"
    if frames < enough:
        line += f"; {np.ceil(enough * minutes):.0f} or more would be better"
    return line


def write_calibrated(
    job: Job,
    checkpoint: Checkpoint,
    specs: list[ProgramSpec],
    folder: Path,
    progress: Callable[[str], None],
) -> list[dict[str, Any]]:
    """`write_programs` for QNN. The programs that stay on the CPU serve both bundles."""
    moved = [spec for spec in specs if job.target.accelerates(spec.component)]
    entries: dict[str, dict[str, Any]] = {}

    def write(
        how: Job, some: list[ProgramSpec], trace: Path | None = None
    ) -> list[dict[str, Any]]:
        """Returns the entries of the whole bundle as it now is."""
        written = workers.write_programs(how, checkpoint, some, folder, progress, trace)
        entries.update((entry["name"], entry) for entry in written)
        return [entries[spec.name] for spec in specs if spec.name in entries]

    write(job, [spec for spec in specs if spec not in moved])
    progress("Making stand-ins for the CPU, to calibrate with")
    stand_in = replace(
        job,
        quantization=replace(job.quantization, qlinear=PRESETS["int8"].qlinear),
        target=Target("xnnpack", attention="inputs"),
    )
    write_manifest(stand_in, checkpoint, specs, folder, write(stand_in, moved))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        trace = Path(scratch, "trace")
        # Whole files, so that full caches are seen too.
        rate, text = checkpoint.mimi_config.sample_rate, job.sample.text
        pieces: list[Piece] = [(load_audio(p, rate), True) for p in job.sample.audio]
        pieces += [(text, True)] if text else []
        _run(folder, job, pieces, {"MOSHI_TRACE": str(trace)}, progress)
        (folder / MANIFEST).unlink()
        return write(job, moved, trace)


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


def _run(
    bundle: Path,
    job: Job,
    pieces: list[Piece],
    variables: dict[str, str],
    progress: Callable[[str], None],
) -> int:
    """Returns the frames run. `variables` tell the runner what to record, and where."""
    frames = 0
    progress("Running the calibration sample")
    with workers.pool(1, job.target, **variables) as pool:
        for index, piece in enumerate(pieces):
            future = pool.submit(_stream, bundle, job.sample.voice, index, piece)
            frames += future.result()
            progress(f"  part {index + 1} of {len(pieces)} is done")
    return frames


def _stream(bundle: Path, voice: str | Path | None, seed: int, piece: Piece) -> int:
    chunk, ends = piece
    with Session(bundle, seed=seed, max_tail=_TAIL_SECONDS * ends) as session:
        if voice:
            session.set_voice(voice)
        session.run(chunk)
        return session.stats().frames
