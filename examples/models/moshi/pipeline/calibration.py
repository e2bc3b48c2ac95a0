# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Records real streaming state, from which QNN's quantizer takes its ranges.

The runner streams the user's sample through an 8-bit CPU bundle, and traces what each
transformer is given. So delays, guidance and the tail are those of a real run.
"""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends.target import Target
from ..checkpoint.reader import Checkpoint
from ..common.audio.reading import open_audio
from ..common.bundle.manifest import MANIFEST
from ..programs.plan import ProgramSpec
from ..programs.schemes import PRESETS
from ..runtime.session import Session
from . import workers
from .job import Job, Sample
from .manifest import write_manifest

_TAIL_SECONDS = 4.0


def write_calibrated(
    job: Job,
    checkpoint: Checkpoint,
    specs: list[ProgramSpec],
    folder: Path,
    progress: Callable[[str], None],
) -> list[dict[str, Any]]:
    """Like `write_programs`. The programs that stay on the CPU serve both bundles."""
    job.sample.check_model(checkpoint.config)
    moved = [spec for spec in specs if job.target.accelerates(spec.component)]
    entries = {}

    def write(
        how: Job, some: list[ProgramSpec], trace: Path | None = None
    ) -> list[dict[str, Any]]:
        """Returns the entries of the whole bundle as it now is."""
        for entry in workers.write_programs(
            how, checkpoint, some, folder, progress, trace
        ):
            entries[entry["name"]] = entry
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
        progress("Running the calibration sample")
        trace = Path(scratch, "trace")
        workers.call_in_worker(job.target, _record, folder, job.sample, trace)
        (folder / MANIFEST).unlink()
        return write(job, moved, trace)


def _record(bundle: Path, sample: Sample, trace: Path) -> None:
    """Run it in a worker: it sets a variable."""
    from ..backends.trace import VARIABLE

    os.environ[VARIABLE] = str(trace)
    with Session(bundle, max_tail=_TAIL_SECONDS) as session:
        if sample.voice:
            session.set_voice(sample.voice)
        for path in sample.audio:
            session.reset()
            with open_audio(path, session.sample_rate) as blocks:
                for _ in session.stream(blocks):
                    pass
        if sample.text:
            session.run(sample.text)
