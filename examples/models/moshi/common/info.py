# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What a bundle holds, and the memory that it needs, without loading it."""

from pathlib import Path
from typing import Any

from .bundle import MANIFEST, read_manifest
from .errors import MoshiError, keyword

# ExecuTorch's libraries, XNNPACK's workspace and the vocabulary, as measured.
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


def bundle_info(bundle: str | Path, context: int | None = None) -> dict[str, Any]:
    """`context` asks about the same export with another window."""
    if context is not None and context < 1:
        raise MoshiError(
            f"{keyword('context')} must be 1 or more frames, not {context}"
        )
    manifest = read_manifest(bundle)
    try:
        return _describe(Path(bundle), manifest, context or manifest["context"])
    except OSError as error:
        raise MoshiError(
            f"cannot read {error.filename}: {error.strerror}; copy the whole bundle"
        ) from error
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise MoshiError(
            f"{Path(bundle) / MANIFEST} is damaged ({error}); export the bundle again"
        ) from error


def _describe(folder: Path, manifest: dict[str, Any], context: int) -> dict[str, Any]:
    programs = manifest["programs"]
    for program in programs:
        path = folder / program["file"]
        if path.stat().st_size != program["bytes"]:
            raise MoshiError(
                f"{path} is not the size that was exported; copy the bundle again"
            )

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
    files = [folder / name for name in manifest["files"]]
    shown = ("name", "backend", "bytes", "delegate_calls", "other_operators", "notes")
    return {
        **{key: manifest[key] for key in _COPIED},
        **{key: manifest.get(key) for key in _OPTIONAL},
        "context": context,
        "bundle_bytes": sum(path.stat().st_size for path in files if path.exists()),
        "memory_bytes": sum(memory.values()),
        "memory": memory,
        "programs": [{key: program[key] for key in shown} for program in programs],
    }
