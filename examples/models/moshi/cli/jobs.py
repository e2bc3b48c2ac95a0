# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Which files a command reads and writes, checked before the model loads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.audio.writing import KINDS, kind_of
from ..common.bundle.manifest import MANIFEST
from ..common.errors import MoshiError
from ..common.files import input_name
from ..common.outputs import Named, Outputs
from .console import say

RECORDS = ("txt", "json", "srt", "vtt")


@dataclass(frozen=True)
class Job:
    input_path: str | Path | None
    outputs: dict[str, str | Path]  # by format: one of RECORDS, or of audio's KINDS
    in_folder: bool = False  # so the names are ours, and not the user's
    overwrite: bool = False

    @contextmanager
    def writing(self) -> Iterator[Outputs]:
        with Outputs(replace=self.overwrite or not self.in_folder) as outputs:
            yield outputs
        if self.in_folder:
            names = ", ".join(map(str, outputs.written))
            say(f"{input_name(self.input_path or '')} -> {names}")


def named_outputs(
    speech: str | Path | None, **records: str | Path | None
) -> dict[str, str | Path]:
    to_stdout = [f"--{kind}" for kind, path in records.items() if path == "-"]
    if len(to_stdout) > 1:
        raise MoshiError(
            f"{' and '.join(to_stdout)} would all write to stdout; give - to only one"
        )
    outputs = {kind_of(speech): speech} if speech else {}
    return outputs | {kind: path for kind, path in records.items() if path}


def folder_jobs(
    inputs: Sequence[str | Path],
    folder: Path,
    formats: str | None,
    task: str,
    overwrite: bool,
) -> list[Job]:
    """Each result is named after its input, with a number if that name is taken."""
    usual = {"transcription": "txt,srt", "codec": "wav"}.get(task, "txt,srt,wav")
    kinds = [kind.strip(" .").lower() for kind in (formats or usual).split(",")]
    known = (*RECORDS, *KINDS)
    if unknown := [kind for kind in kinds if kind not in known]:
        raise MoshiError(f"--formats takes {', '.join(known)}, not {unknown[0]}")
    jobs, taken = [], set()
    for path in inputs:
        own = stem = "stdin" if path == "-" else Path(path).stem
        count = 1
        while stem.casefold() in taken:  # many disks do not tell the cases apart
            stem = f"{own}-{(count := count + 1)}"
        taken.add(stem.casefold())
        names: dict[str, str | Path] = {k: folder / f"{stem}.{k}" for k in kinds}
        jobs.append(Job(path, names, in_folder=True, overwrite=overwrite))
    return jobs


def bundle_files(
    bundle: str | Path, manifest: dict[str, Any], *voices: str | Path | None
) -> Named:
    """Those that no output may replace, each with a name for it in a message."""
    for name in (MANIFEST, *manifest["files"]):
        yield f"the bundle's {name}", Path(bundle) / name
    # A voice may be given by the recording that its embedding is named after.
    suffix = manifest.get("voice", {}).get("suffix", "")
    for voice in filter(None, voices):
        for ending in {"", suffix}:
            yield "--voice", Path(f"{voice}{ending}").expanduser()
