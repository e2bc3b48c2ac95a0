# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Which files a manifest lists, and the checksums of those and of the manifest.

That is all that `export` and `pull` read of one, since they work with no compiler.
The runner checks the other fields: see runtime/bundle.py.
"""

import hashlib
import json
import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from ..errors import MoshiError, keyword
from ..files import explained, is_file_name, read_json
from ..staging import Kind

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
_CHECKED = ".checked"  # where the runner may note that the files are sound

Listing = dict[str, dict[str, Any]]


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


def read_listing(data: bytes, name: str) -> Listing:
    """Each file's size and checksum. `name` is the manifest's, for a message."""
    try:
        manifest = json.loads(data.decode("utf-8-sig"))
        files = _files(manifest)
        checksum = manifest_checksum(manifest) if files else None
    except (ValueError, RecursionError):
        files = None
    if not files:
        raise MoshiError(f"{name} is not a bundle's manifest; export the bundle again")
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise MoshiError(
            f"{name} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade executorch-moshi"
        )
    checksums = manifest.get("checksums")
    lost = checksums and "checksum" not in manifest
    if lost or manifest.get("checksum") not in (None, checksum):
        raise MoshiError(
            f"{name} is damaged: it does not match its checksum; publish the bundle "
            'again or, if you edited it, set "checksum" to null'
        )
    listing = {}
    programs = [each.get("file") for each in manifest["programs"] if type(each) is dict]
    for file in (*files, *filter(None, programs)):
        if not is_file_name(file) or file.startswith("."):
            raise MoshiError(f'{name}: "files" is invalid; export the bundle again')
        match checksums.get(file) if isinstance(checksums, dict) else None:
            case {"bytes": int(size), "xxh64": str(digest)} if 0 <= size <= 10**12:
                listing[file] = {"bytes": size, "xxh64": digest}
            case _:
                raise MoshiError(
                    f"{name}: {file} has no checksum; export the bundle again"
                )
    return listing


def _files(manifest: Any) -> list[Any] | None:
    """None if it is not a bundle's manifest. A damaged bundle's still has its files."""
    match manifest:
        case {"format_version": version, "programs": [_, *_], "files": [*files]} if (
            type(version) in (int, float)
        ):
            return files
    return None


def _our_files(folder: Path) -> list[Path]:
    path, files = folder / MANIFEST, None
    with suppress(MoshiError):
        files = _files(read_json(path)) if path.is_file() else None
    if files is None:
        cause = (
            f"its {MANIFEST} is not a bundle's" if path.exists() else f"no {MANIFEST}"
        )
        raise MoshiError(
            f"{keyword('output_dir')} {folder} is not a bundle: it holds other files, "
            f"and {cause}; name a new or empty folder"
        )
    ours = [MANIFEST, _CHECKED, *files]
    return [
        path for path in folder.iterdir() if path.name in ours and not path.is_dir()
    ]


BUNDLE = Kind(MANIFEST, _our_files)
