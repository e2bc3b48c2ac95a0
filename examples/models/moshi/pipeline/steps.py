# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""An export job's steps: read the checkpoint, plan, lower, and write the manifest."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.bundle.manifest import BUNDLE
from ..common.errors import MoshiError, Worded, keyword
from ..common.staging import staged_folder
from ..programs.schemes import SCHEMES
from .job import Job

if TYPE_CHECKING:
    from ..checkpoint.reader import Codec


def run_job(job: Job, progress: Callable[[str], None]) -> Path:
    started = time.monotonic()
    with staged_folder(job.output_dir, BUNDLE) as folder:
        progress(f"Reading {job.model}")
        advice = _fill(job, folder, progress)
        size = sum(path.stat().st_size for path in folder.iterdir())
    seconds = time.monotonic() - started
    progress(f"Wrote {job.output_dir}: {size / 1e6:,.1f} MB in {seconds:.0f} s")
    if advice:
        progress(advice)
    return Path(job.output_dir)


def _fill(job: Job, folder: Path, progress: Callable[[str], None]) -> str | None:
    """Returns what there is to say about calibration."""
    # These import PyTorch, which can wait until the arguments are known to be good.
    from ..checkpoint.reader import Checkpoint
    from ..programs.plan import plan_programs
    from . import workers
    from .calibration import record_inputs, write_calibrated
    from .manifest import write_attribution, write_manifest

    target = job.target
    workers.check_sdk(target)
    checkpoint = _read(job, progress)
    lm = checkpoint.config.lm if isinstance(checkpoint, Checkpoint) else None
    write_attribution(folder, checkpoint, job.quantization)
    specs = plan_programs(checkpoint, lm, "depth" in target.accelerate, job.shards)
    if not any(target.backend_of(spec.component) is target.record for spec in specs):
        raise MoshiError(
            f"this model has no {' or '.join(target.accelerate)} for {target.backend}; "
            f"name a part that it has with {keyword('accelerate')}"
        )
    advice: str | None = None
    if not isinstance(checkpoint, Checkpoint):
        if job.sample.given:
            raise MoshiError("calibration does not apply to the codec alone")
        programs = workers.write_programs(job, checkpoint, specs, folder, progress)
    elif any(target.calibrates(spec.component) for spec in specs):
        job.sample.check_model(checkpoint.config)
        programs = write_calibrated(job, checkpoint, specs, folder, progress)
    elif job.sample.given:
        job.sample.check_model(checkpoint.config)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            advice = record_inputs(job, checkpoint, specs, Path(scratch), progress)
            programs = workers.write_programs(
                job, checkpoint, specs, folder, progress, Path(scratch)
            )
    else:
        programs = workers.write_programs(job, checkpoint, specs, folder, progress)
        if SCHEMES[job.quantization.qlinear].bits == 4 and not target.record.calibrated:
            kind = "text" if checkpoint.config.task == "synthesis" else "audio"
            advice = Worded(
                f"With {keyword(f'calibration_{kind}')}, four bits come closer to the "
                "model's own answers, at the same size and speed"
            )
    write_manifest(job, checkpoint, specs, folder, programs)
    return advice


def _read(job: Job, progress: Callable[[str], None]) -> "Codec":
    from ..checkpoint.reader import Checkpoint, open_model

    checkpoint = open_model(
        job.model,
        job.revision,
        lora=job.lora,
        codec_only=job.codec_only,
        codebooks=job.codebooks,
    )
    if not isinstance(checkpoint, Checkpoint):
        for name in ("context", "guidance", "lora", "shards"):
            if getattr(job, name):
                raise MoshiError(f"{keyword(name)} does not apply to the codec alone")
        return checkpoint
    trained = checkpoint.config.lm.temporal.context
    if job.context and job.context > trained:
        progress(f"Note: the model was trained with a window of {trained} frames")
    checkpoint = checkpoint.with_context(job.context or trained)
    return checkpoint.with_guidance() if job.guidance else checkpoint
