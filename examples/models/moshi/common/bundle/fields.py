# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The shape of each field of a manifest that Python reads. The runner checks its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..files import is_file_name
from ..limits import MAX_CODEBOOKS, MAX_SIZE


@dataclass(frozen=True)
class _Maybe:
    """Absent or null in some bundles."""

    shape: Any


@dataclass(frozen=True)
class _Table:
    key: Any
    value: Any


def _whole(low: int, high: int = MAX_SIZE) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _file(value: Any) -> bool:
    return is_file_name(value) and value[0] != "."


def _task(value: Any) -> bool:
    return value in ("dialogue", "translation", "transcription", "synthesis", "codec")


_BYTES = _whole(0, 10**12)
_PROGRAM = {
    **dict.fromkeys(("name", "component", "backend", "cache"), str),
    **dict.fromkeys(("bytes", "cache_bytes", "voice_bytes"), _BYTES),
    "file": _file,
    "delegate_calls": _whole(0),
    "other_operators": _Table(str, int),
    "notes": [str],
}
_SCHEMES = ("preset", "qlinear", "qembedding", "qlinear_codec", "kv_cache")
_MANIFEST = {
    "model": str,
    "task": _task,
    "backend": str,
    "revision": _Maybe(str),
    "lora": _Maybe(str),
    "quantization": {**dict.fromkeys(_SCHEMES, str), "qlinear_head": _Maybe(str)},
    "target": _Maybe(
        {
            "accelerate": [str],
            **dict.fromkeys(("weights", "soc", "compute_units"), _Maybe(str)),
        }
    ),
    **dict.fromkeys(("sample_rate", "frame_size", "card", "context"), _whole(1)),
    "input_codebooks": _whole(0, MAX_CODEBOOKS),
    "output_codebooks": _whole(0, MAX_CODEBOOKS),
    "voice": _Maybe({"suffix": is_file_name, "dim": _whole(1)}),
    "programs": [_PROGRAM],
    "stages": _Table(str, [str]),
    "files": [_file],
    "checksums": _Maybe(_Table(_file, {"bytes": _BYTES, "xxh64": str})),
}
_LANGUAGE_MODEL = {"tokenizer": _file, "turn_classes": _whole(0)}


def bad_field(manifest: dict[str, Any]) -> str | None:
    """The name of the first field that is missing or invalid."""
    more = {} if manifest.get("task") == "codec" else _LANGUAGE_MODEL
    return _misfit("manifest", manifest, _MANIFEST | more)


def _misfit(name: str, value: Any, shape: Any) -> str | None:
    if isinstance(shape, _Maybe):
        return None if value is None else _misfit(name, value, shape.shape)
    if isinstance(shape, dict) and isinstance(value, dict):
        parts = [(key, value.get(key), each) for key, each in shape.items()]
    elif isinstance(shape, list) and isinstance(value, list):
        parts = [(name, item, shape[0]) for item in value]
    elif isinstance(shape, _Table) and isinstance(value, dict):
        parts = [(name, key, shape.key) for key in value]
        parts += [(name, item, shape.value) for item in value.values()]
    elif isinstance(shape, type):
        return None if type(value) is shape else name
    else:
        return None if callable(shape) and shape(value) else name
    return next(filter(None, (_misfit(*part) for part in parts)), None)
