# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What a bundle holds, and the memory that it needs, without loading it."""

from pathlib import Path
from typing import Any

from ..errors import MoshiError, keyword
from ..limits import MAX_SIZE
from ..typed import typed
from .checksums import check_size
from .manifest import read_manifest

# ExecuTorch's libraries, scratch memory and the vocabulary, as measured.
_RUNTIME_BYTES = 25_000_000

_COPIED = (
    "model",
    "task",
    "backend",
    "format_version",
    "quantization",
    "sample_rate",
    "frame_size",
    "input_codebooks",
    "output_codebooks",
    "card",
)
# Only some bundles have these.
_OPTIONAL = ("sampling", "guidance", "lora", "target")


@typed
def bundle_info(bundle: str | Path, context: int | None = None) -> dict[str, Any]:
    """`context` asks about the same export with another window."""
    if context is not None and not 1 <= context <= MAX_SIZE:
        raise MoshiError(
            f"{keyword('context')} must be 1 or more frames, up to {MAX_SIZE}, "
            f"not {context}"
        )
    manifest = read_manifest(bundle)
    return _describe(Path(bundle), manifest, context or manifest["context"])


def _delegation(manifest: dict[str, Any]) -> dict[str, int] | None:
    """A frame's calls to an accelerator, and the bytes that pass in and out of them."""
    if not (manifest.get("target") or {}).get("accelerate"):
        return None
    names = [name for stage in manifest["stages"].values() for name in stage]
    runs = [
        program
        for program in manifest["programs"]
        for _ in range(names.count(program["name"]))
        if program["backend"] == manifest["backend"]
    ]
    if not all(isinstance(program.get("delegate_bytes"), int) for program in runs):
        return None
    return {
        "partitions": sum(program["delegate_calls"] for program in runs),
        "bytes": sum(program["delegate_bytes"] for program in runs),
    }


def _describe(folder: Path, manifest: dict[str, Any], context: int) -> dict[str, Any]:
    programs = manifest["programs"]
    for program in programs:
        check_size(folder / program["file"], program["bytes"])

    def cache_bytes(*components: str) -> int:
        # Programs that name the same cache share it.
        sizes = {
            p["cache"]: p["cache_bytes"]
            for p in programs
            if p["component"] in components
        }
        return sum(sizes.values())

    memory = {
        "weights": sum(program["bytes"] for program in programs),
        "caches": cache_bytes("temporal") * context // manifest["context"]
        + cache_bytes("encoder", "depth", "depth_set", "decoder")
        + sum(program["voice_bytes"] for program in programs),
        "runtime": _RUNTIME_BYTES,
    }
    # A delegate keeps its weights in a form of its own.
    mapped = sum(p["bytes"] for p in programs if not p["delegate_calls"])
    files = [folder / name for name in manifest["files"]]
    shown = ("name", "backend", "bytes", "delegate_calls", "other_operators", "notes")
    return {
        **{key: manifest[key] for key in _COPIED},
        **{key: manifest.get(key) for key in _OPTIONAL},
        "context": context,
        "bundle_bytes": sum(path.stat().st_size for path in files if path.exists()),
        "memory_bytes": sum(memory.values()),
        "mapped_bytes": mapped,
        "private_bytes": sum(memory.values()) - mapped,
        "memory": memory,
        "delegation": _delegation(manifest),
        "programs": [{key: program[key] for key in shown} for program in programs],
    }
