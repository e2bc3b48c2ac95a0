# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `encode` and `decode` commands, and moshi.cpp's .mimi files.

A file is the bytes MIMI, an int32 count of codebooks, and then int16 codes, frame by
frame. Both are little-endian.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..common.audio.reading import open_audio
from ..common.audio.writing import create_audio
from ..common.errors import MoshiError
from ..common.files import input_name, open_input
from ..common.limits import MAX_CODEBOOKS
from ..common.outputs import Outputs, check_distinct
from ..common.results import Samples
from ..runtime.bundle import read_manifest
from ..runtime.session import Session
from .devices import loudspeaker
from .jobs import bundle_files
from .progress import with_progress
from .signals import first_ctrl_c

_HEADER = struct.Struct("<4si")
_MAGIC = b"MIMI"


def encode_file(
    bundle: str | Path,
    input_path: str | Path,
    output_path: str | Path,
    codebooks: int | None = None,
    threads: int | None = None,
    track: str | None = None,
) -> None:
    """Any bundle with an encoder will do."""
    manifest = _checked_manifest(bundle, input_path, output_path)
    if Path(output_path).suffix.lower() not in ("", ".mimi"):
        raise MoshiError(
            f"cannot write {output_path}: `encode` makes codes, so name a .mimi file; "
            "`decode` turns that into audio"
        )
    most = manifest["input_codebooks"]
    count = most if codebooks is None else codebooks
    if not 1 <= count <= most:
        raise MoshiError(
            f"{bundle} encodes {most} codebooks, so --codebooks cannot be {count}; "
            "`export --codec-only` gives them all"
        )
    if manifest["card"] > 2**15:
        raise MoshiError(f"{bundle} has codes too large for a .mimi file")
    with (
        open_audio(input_path, manifest["sample_rate"], track) as audio,
        Outputs() as outputs,
        Session(bundle, threads=threads) as session,
        first_ctrl_c(audio.end) if audio.live else nullcontext(),
        with_progress(audio, audio) as blocks,
    ):
        file = outputs.open(output_path)
        file.write(_HEADER.pack(_MAGIC, count))
        for frame in _frames(blocks, session.frame_size):
            file.write(np.array(session.encode(frame)[:count], "<i2").tobytes())


def decode_file(
    bundle: str | Path,
    input_path: str | Path,
    output_path: str | Path | None = None,
    threads: int | None = None,
    play: bool = False,
) -> None:
    if not output_path and not play:
        raise MoshiError("give --output, --play or both")
    manifest = _checked_manifest(bundle, input_path, output_path)
    name, highest = input_name(input_path), manifest["card"] - 1
    with ExitStack() as stack:
        file = stack.enter_context(open_input(input_path))
        count, most = _read_header(file, name), manifest["output_codebooks"]
        least = 1 if manifest["task"] in ("codec", "synthesis") else most
        if not least <= count <= most:
            raise MoshiError(
                f"{name} has {count} codebooks, and {bundle} decodes {most}; "
                "`export --codec-only` decodes any number"
            )
        rate, sinks = manifest["sample_rate"], []
        if output_path:
            sinks.append(stack.enter_context(create_audio(output_path, rate)))
        if play:
            sinks.append(stack.enter_context(loudspeaker(rate)))
        fewer = count if count < most else None
        session = stack.enter_context(Session(bundle, codebooks=fewer, threads=threads))
        while frame := file.read(2 * count):
            if len(frame) < 2 * count:
                raise MoshiError(f"{name} ends in the middle of a frame; copy it again")
            codes = np.frombuffer(frame, "<i2")
            if codes.min() < 0 or codes.max() > highest:
                raise MoshiError(f"{name} has codes outside 0 to {highest}")
            pcm = session.decode(codes)
            for write in sinks:
                write(pcm)


def _checked_manifest(
    bundle: str | Path, input_path: str | Path, output_path: str | Path | None
) -> dict[str, Any]:
    """Refuses an output that would replace the input, or a file of the bundle."""
    manifest = read_manifest(bundle)
    inputs = [*bundle_files(bundle, manifest), ("--input", input_path)]
    check_distinct(inputs, [("--output", output_path)])
    return manifest


def _read_header(file: BinaryIO, name: str) -> int:
    magic, count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
    if magic != _MAGIC or not 1 <= count <= MAX_CODEBOOKS:
        raise MoshiError(f"{name} is not a .mimi file; `encode` makes one from audio")
    return count


def _frames(blocks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """The last is padded with silence."""
    rest = np.zeros(0, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        whole = len(rest) // size * size
        yield from rest[:whole].reshape(-1, size)
        rest = rest[whole:]
    if len(rest):
        yield np.pad(rest, (0, size - len(rest)))
