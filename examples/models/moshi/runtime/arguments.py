# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Python values in the forms that the C API takes."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common.bundle import read_manifest
from ..common.errors import MoshiError, keyword
from ..common.results import Samples
from . import c_api

# What the C types hold. ctypes would wrap a larger value around.
_LIMITS = {"seed": 2**64, "top_k": 2**31, "threads": 2**31, "codebooks": 2**31}


def check_options(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 <= value < _LIMITS.get(name, 1e30):
            problem = "is too large" if value > 0 else "must be 0 or more"
            raise MoshiError(f"{keyword(name)} {problem}: {value}")


def tokenizer(bundle: Path) -> Any:
    """A callback. Keep it, because the runner holds only a pointer to it."""
    from sentencepiece import SentencePieceProcessor

    path = bundle / read_manifest(bundle)["tokenizer"]
    processor = SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(path.read_bytes())
    except (OSError, RuntimeError) as error:
        raise MoshiError(
            f"{path} is missing or damaged; copy the whole bundle"
        ) from error

    def encode(_: Any, text: bytes, tokens: Any, capacity: int) -> int:
        # macOS can give an accent as a character of its own, unlike the training text.
        ids = processor.encode(unicodedata.normalize("NFC", text.decode()))
        for index, token in enumerate(ids[:capacity]):
            tokens[index] = token
        return len(ids)

    return c_api.Tokenizer(encode)


def utf8(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="replace")


def samples(audio: ArrayLike) -> Samples:
    array = np.asarray(audio)
    if array.ndim != 1 or array.dtype.kind != "f":
        raise MoshiError(
            "audio must be a flat array of mono float samples, "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    return np.ascontiguousarray(array, np.float32)


def tokens(name: str, values: ArrayLike, count: int) -> NDArray[np.int32]:
    return sized(name, np.ascontiguousarray(values, np.int32), count)


def sized(name: str, array: NDArray[Any], count: int) -> NDArray[Any]:
    if array.shape != (count,):
        raise MoshiError(f"{name} must hold {count} values, not {list(array.shape)}")
    return array
