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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends.target import Target
from ..common.bundle import MANIFEST
from ..common.errors import MoshiError
from ..programs.plan import ProgramSpec
from ..programs.schemes import Quantization

if TYPE_CHECKING:
    from ..checkpoint.reader import Codec

_TAIL_SECONDS = 4.0


@dataclass(frozen=True)
class Sample:
    audio: Sequence[str | Path] = ()
    text: str | None = None
    voice: str | Path | None = None

    def check(self, target: Target) -> None:
        """What can be told before the checkpoint is read."""
        needed = target.calibrates("temporal") or target.calibrates("depth_set")
        if not needed and (self.audio or self.text or self.voice):
            raise MoshiError(
                "the --calibration flags apply only to --backend qnn, "
                "with a quantized transformer on it"
            )
        if needed and not (self.audio or self.text):
            raise MoshiError(
                f"{target.weights} needs --calibration-audio (or --calibration-text "
                "for TTS) like the input to come; --quantize none needs neither"
            )
        if self.audio:
            from ..common.audio import load_audio

            for path in self.audio:
                if path == "-" or not load_audio(path).any():
                    raise MoshiError(f"--calibration-audio {path} is no file of sound")
        if self.voice and not Path(self.voice).is_file():
            raise MoshiError(f"--calibration-voice {self.voice} is not a file")

    def check_model(self, synthesis: bool, needs_voice: bool) -> None:
        if synthesis and self.audio or not synthesis and self.text:
            wanted, given = ("text", "audio") if synthesis else ("audio", "text")
            raise MoshiError(
                f"this model takes --calibration-{wanted}, not --calibration-{given}"
            )
        if needs_voice and not self.voice:
            raise MoshiError("this model needs --calibration-voice")


def write_calibrated(
    folder: Path,
    checkpoint: "Codec",
    specs: list[ProgramSpec],
    quantization: Quantization,
    target: Target,
    jobs: int,
    progress: Callable[[str], None],
    sample: Sample,
) -> list[dict[str, Any]]:
    """Like `write_programs`. The programs that stay on the CPU serve both bundles."""
    from ..checkpoint.reader import Checkpoint
    from .manifest import write_manifest
    from .workers import call_in_worker, write_programs

    assert isinstance(checkpoint, Checkpoint)
    config = checkpoint.config
    sample.check_model(config.task == "synthesis", config.lm.voice is not None)
    moved = [spec for spec in specs if target.backend_of(spec.component) == "qnn"]
    entries = {}

    def write(
        some: list[ProgramSpec],
        how: Quantization,
        where: Target,
        trace: Path | None = None,
    ) -> list[dict[str, Any]]:
        """Returns the entries of the whole bundle as it now is."""
        for entry in write_programs(
            folder, checkpoint, some, how, where, jobs, progress, trace
        ):
            entries[entry["name"]] = entry
        return [entries[spec.name] for spec in specs if spec.name in entries]

    write([spec for spec in specs if spec not in moved], quantization, target)
    progress("Making stand-ins for the CPU, to calibrate with")
    cpu = Target(attention="inputs")
    programs = write(moved, replace(quantization, qlinear="8da8w"), cpu)
    write_manifest(folder, checkpoint, cpu, quantization, specs, programs)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        progress("Running the calibration sample")
        trace = Path(scratch, "trace")
        call_in_worker(target, _record, folder, sample, trace)
        (folder / MANIFEST).unlink()
        return write(moved, quantization, target, trace)


def _record(bundle: Path, sample: Sample, trace: Path) -> None:
    """Run it in a worker: it sets a variable, and prints the transcript."""
    from ..backends.trace import VARIABLE
    from ..cli.run import run_file

    os.environ[VARIABLE] = str(trace)
    voices = [sample.voice] if sample.voice else []
    for path in sample.audio:
        run_file(bundle, path, voices=voices, max_tail=_TAIL_SECONDS)
    if sample.text:
        run_file(
            bundle,
            None,
            trace.with_name("speech.wav"),
            turns=[sample.text],
            voices=voices,
        )
