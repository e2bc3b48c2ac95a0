# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The checksums of a bundle's files and of its manifest: see docs/internals.md."""

import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash

from ..errors import MoshiError
from ..files import explained


def file_entry(path: Path) -> dict[str, Any]:
    digest = xxhash.xxh64()
    with explained(f"read {path}"), path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
        return {"bytes": file.tell(), "xxh64": digest.hexdigest()}


def check_size(path: Path, size: int) -> None:
    with explained(f"read {path}"):
        found = path.stat().st_size if path.exists() else None
    if found != size:
        problem = "missing" if found is None else "not the size that was exported"
        raise MoshiError(f"{path} is {problem}; copy the bundle again")


def check_file(path: Path, entry: Mapping[str, Any]) -> None:
    check_size(path, entry["bytes"])
    if file_entry(path)["xxh64"] != entry["xxh64"]:
        raise MoshiError(
            f"{path} is damaged: it does not match its checksum; copy the bundle again"
        )


def manifest_checksum(manifest: Mapping[str, Any]) -> str:
    fields = {key: value for key, value in manifest.items() if key != "checksum"}
    return xxhash.xxh64_hexdigest(b"".join(_spelt(fields)))


def is_sealed(manifest: Mapping[str, Any]) -> bool:
    """True also of an early manifest, and of one whose editor has waived the check."""
    if "checksum" not in manifest:
        return manifest.get("checksums") is None
    return manifest["checksum"] in (None, manifest_checksum(manifest))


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
