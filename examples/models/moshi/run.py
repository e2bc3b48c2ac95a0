# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `run` verb: a file through a bundle, with text on stdout as it comes."""

import json
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from .audio import create_wav, open_audio
from .bundle import read_manifest
from .errors import MoshiError
from .files import whole_file
from .session import Output, Session, Stats


def run_file(
    bundle: str | Path,
    input_path: str | Path,
    output_path: str | Path | None = None,
    json_path: str | Path | None = None,
    **options: Any,
) -> None:
    """`options` are Session's."""
    files = [
        Path(p).resolve()
        for p in (input_path, output_path, json_path)
        if p and p != "-"
    ]
    if len(set(files)) < len(files):
        raise MoshiError("--input, --output and --json must be different files")
    sample_rate = read_manifest(bundle).get("sample_rate")
    if type(sample_rate) is not int or sample_rate < 1:
        raise MoshiError(
            f"{bundle} has no sample_rate in its manifest; export it again"
        )
    text = sys.stderr if json_path == "-" else sys.stdout
    with ExitStack() as stack:
        # Files first, so that a wrong path does not wait for the model to load.
        blocks = stack.enter_context(open_audio(input_path, sample_rate))
        record = stack.enter_context(whole_file(json_path)) if json_path else None
        write = (
            stack.enter_context(create_wav(output_path, sample_rate))
            if output_path
            else None
        )
        session = stack.enter_context(Session(bundle, **options))

        parts = []
        for output in session.stream(blocks):
            print(output.text, end="", flush=True, file=text)
            if write:
                write(output.audio)
            if record:
                parts.append(replace(output, audio=Output().audio))
        print(file=text)
        stats = session.stats()
        if record:
            result = Output.join(parts).to_json() | {"tail_capped": stats.tail_capped}
            record.write(json.dumps(result).encode() + b"\n")
    print(summary(stats), file=sys.stderr)


def summary(stats: Stats) -> str:
    if not stats.frames:
        return "The input has no audio."
    means = dict(stats.mean_ms)
    total = means.pop("total")
    stages = ", ".join(f"{stage} {ms:.1f}" for stage, ms in means.items())
    capped = (
        "The model had not finished when --max-tail ended it.\n" * stats.tail_capped
    )
    return (
        f"{capped}{stats.frames} frames, {total:.1f} ms each ({stages}), "
        f"worst {stats.worst_frame_ms:.1f} ms"
    )
