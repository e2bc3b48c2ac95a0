# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Reads a config as Kyutai's code does, and refuses by name what we do not implement.

A switch goes by its truth, so null, 0, "" and [] are all off. Any other setting takes
its default if it is null or empty.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..common.errors import MoshiError, nearest
from ..common.files import is_file_name, read_json, shown
from ..common.limits import MAX_CODEBOOKS, MAX_HEAD_DIM, MAX_SIZE

REQUIRED: Any = object()
MAX_LIST = MAX_CODEBOOKS + 1  # a delay for the text, and for each codebook


class Fields:
    """Hands out the values of one JSON object, and names the key on any fault."""

    def __init__(self, values: Any, file: str, prefix: str = "") -> None:
        if not isinstance(values, dict):
            raise MoshiError(f"{file}: {prefix[:-1] or 'the file'} must be an object")
        self._values = dict(values)
        self._given = set(values)
        self._known: set[str] = set()
        self._file = file
        self._prefix = prefix

    @classmethod
    def read(cls, path: Path) -> "Fields":
        return cls(read_json(path), str(path))

    def keys(self) -> list[str]:
        return list(self._values)

    def fail(self, key: str, problem: str) -> NoReturn:
        name = key if key.isprintable() else shown(key)
        if key not in self._given and (near := nearest(key, self._values)):
            problem += f"; is {shown(near)} meant to be {name}?"
        raise MoshiError(f"{self._file}: {self._prefix}{name} {problem}")

    def _pop(self, key: str, default: Any) -> Any:
        self._known.add(key)
        return self._values.pop(key, default)

    def take(self, key: str, default: Any = REQUIRED) -> Any:
        value = self._pop(key, default)
        if value is REQUIRED:
            self.fail(key, "is missing")
        return (
            default
            if value in (None, "", [], {}) and default is not REQUIRED
            else value
        )

    def peek(self, key: str) -> Any:
        return self._values.get(key)

    def drop_empty(self, *keys: str) -> None:
        """For values that count as absent when they are false."""
        self.ignore(*(key for key in keys if not self.peek(key)))

    def switch(self, key: str, default: bool = False) -> bool:
        return bool(self._pop(key, default))

    def require(self, key: str, wanted: bool, default: bool = False) -> None:
        """A switch that is implemented in one position alone."""
        if bool(self._values.get(key, default)) != wanted:
            self._not_implemented(key, self._values.get(key, default), [wanted])
        self.ignore(key)

    def ignore(self, *keys: str) -> None:
        for key in keys:
            self.take(key, None)

    def integer(
        self, key: str, default: Any = REQUIRED, low: int = 1, high: int = MAX_SIZE
    ) -> int:
        value = self.take(key, default)
        if type(value) is not int or not low <= value <= high:
            self._refuse(key, value, f"a whole number from {low} to {high}")
        return value

    def optional_integer(self, key: str) -> int | None:
        self.drop_empty(key)
        return self.integer(key) if key in self._values else None

    def integers(
        self, key: str, low: int, high: int, default: Any = REQUIRED
    ) -> tuple[int, ...]:
        value = self.take(key, default)
        if not isinstance(value, list) or not all(
            type(item) is int and low <= item <= high for item in value
        ):
            self._refuse(key, value, f"a list of whole numbers from {low} to {high}")
        if len(value) > MAX_LIST:
            self.fail(key, f"has {len(value)} entries; the limit is {MAX_LIST}")
        return tuple(value)

    def number(
        self, key: str, default: Any = REQUIRED, low: float = 0, high: float = 1e12
    ) -> float:
        value = self.take(key, default)
        if type(value) not in (int, float) or not low <= value <= high:
            self._refuse(key, value, f"a number from {low:g} to {high:g}")
        return float(value)

    def choice(self, key: str, allowed: Sequence[Any], default: Any = REQUIRED) -> Any:
        """A setting of which only the `allowed` values are implemented."""
        value = self._values.get(key, default)
        if value is not REQUIRED and value not in allowed:
            self._not_implemented(key, value, allowed)
        return self.take(key, default)

    def file_name(self, key: str) -> str | None:
        value = self._pop(key, None)
        if value is not None and not is_file_name(value):
            self._refuse(key, value, "the name of a file in the same folder")
        return value

    def section(self, key: str, default: Any = REQUIRED) -> "Fields":
        value = self.take(key, default) or {}
        return Fields(value, self._file, f"{self._prefix}{key}.")

    def done(self) -> None:
        """Refuses what is left: an unknown key may change the arithmetic."""
        for key in self._values:
            near = nearest(key, self._known)
            hint = f"; did you mean {near}?" if near else ""
            self.fail(key, f"is not a setting that this exporter implements{hint}")

    def _not_implemented(
        self, key: str, value: Any, allowed: Sequence[Any]
    ) -> NoReturn:
        options = " or ".join(json.dumps(option) for option in allowed)
        start = "=" if key in self._values else "is missing, and its default of"
        self.fail(key, f"{start} {shown(value)} is not implemented, only {options}")

    def _refuse(self, key: str, value: Any, wanted: str) -> NoReturn:
        self.fail(key, f"must be {wanted}, not {shown(value)}")


def read_heads(fields: Fields, key: str, dim: int, default: Any = REQUIRED) -> int:
    heads = fields.integer(key, default)
    if dim % (2 * heads) or dim // heads > MAX_HEAD_DIM:
        fields.fail(
            key,
            f"= {heads} must split width {dim} into heads of an even size, "
            f"{MAX_HEAD_DIM} at most",
        )
    return heads


def read_plain_layers(fields: Fields, prefix: str = "") -> None:
    """The settings of Kyutai's transformer that every model here leaves off."""
    fields.require(f"{prefix}skip_self_attn", False)
    # One is for training, and the other scales positions that are added, not rotated.
    fields.ignore(f"{prefix}betas", f"{prefix}positional_scale")
