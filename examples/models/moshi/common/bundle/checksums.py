# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The checksums of a bundle's files and of its manifest: see docs/internals.md."""

import hashlib
import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash

from ..files import explained


def file_entry(path: Path) -> dict[str, Any]:
    with explained(f"read {path}"), path.open("rb") as file:
        digest = hashlib.file_digest(file, xxhash.xxh64)
        return {"bytes": file.tell(), "xxh64": digest.hexdigest()}


def manifest_checksum(manifest: Mapping[str, Any]) -> str:
    fields = {key: value for key, value in manifest.items() if key != "checksum"}
    return xxhash.xxh64_hexdigest(b"".join(_spelt(fields)))


def _spelt(value: Any) -> Iterator[bytes]:
    """The values, whatever their layout. runner/bundle/checksums.cpp is the same."""
    if value is None or isinstance(value, bool):
        yield {None: b"n", True: b"t", False: b"f"}[value]
    elif isinstance(value, str):
        data = value.encode(errors="surrogatepass")
        yield struct.pack("<cQ", b"s", len(data)) + data
    elif isinstance(value, dict):
        yield b"{"
        for key in sorted(value):
            yield from (*_spelt(key), *_spelt(value[key]))
        yield b"}"
    elif isinstance(value, (list, tuple)):
        yield b"["
        for item in value:
            yield from _spelt(item)
        yield b"]"
    else:
        # Not the double, whose last bit depends on the parser.
        nearest = math.floor(min(max(value, -1e15), 1e15) + 0.5)
        yield struct.pack("<cfq", b"d", min(max(value, -1e38), 1e38) + 0.0, nearest)
