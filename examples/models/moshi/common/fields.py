# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Strict reading of a JSON object: every key is used, checked or refused."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .errors import MoshiError
from .files import explained

REQUIRED: Any = object()
MAX_FILE_BYTES = 16 << 20  # the runner's limit too
MAX_LIST = 65  # a delay for the text, and for each of 64 codebooks


class Fields:
    """Hands out the values of one JSON object, and names the key on any fault."""

    def __init__(self, values: Any, file: str, prefix: str = "") -> None:
        if not isinstance(values, dict):
            raise MoshiError(f"{file}: {prefix[:-1] or 'the file'} must be an object")
        self._values = dict(values)
        self._file = file
        self._prefix = prefix

    @classmethod
    def read(cls, path: Path) -> "Fields":
        return cls(read_json(path), str(path))

    def keys(self) -> list[str]:
        return list(self._values)

    def fail(self, key: str, problem: str) -> NoReturn:
        name = key if key.isprintable() else _shown(key)
        raise MoshiError(f"{self._file}: {self._prefix}{name} {problem}")

    def take(self, key: str, default: Any = REQUIRED) -> Any:
        value = self._values.pop(key, default)
        if value is REQUIRED:
            self.fail(key, "is missing")
        return value

    def ignore(self, *keys: str) -> None:
        for key in keys:
            self.take(key, None)

    def integer(
        self, key: str, default: Any = REQUIRED, low: int = 1, high: int = 1 << 20
    ) -> int:
        value = self.take(key, default)
        if type(value) is not int or not low <= value <= high:
            self._refuse(key, value, f"a whole number from {low} to {high}")
        return value

    def optional_integer(self, key: str) -> int | None:
        if self._values.get(key) is None:
            self.ignore(key)
            return None
        return self.integer(key)

    def integers(
        self, key: str, low: int, high: int, default: Any = REQUIRED
    ) -> tuple[int, ...]:
        value = self._take_or_default(key, default)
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
        given = key in self._values
        value = self.take(key, default)
        if value not in allowed:
            options = " or ".join(json.dumps(option) for option in allowed)
            start = "=" if given else "is missing, and its default of"
            self.fail(
                key, f"{start} {_shown(value)} is not implemented, only {options}"
            )
        return value

    def file_name(self, key: str) -> str | None:
        value = self.take(key, None)
        if value is not None and not is_file_name(value):
            self._refuse(key, value, "the name of a file in the same folder")
        return value

    def section(self, key: str, default: Any = REQUIRED) -> "Fields":
        value = self._take_or_default(key, default)
        return Fields(value, self._file, f"{self._prefix}{key}.")

    def done(self) -> None:
        """Refuses what is left: an unknown key may change the arithmetic."""
        for key in self._values:
            self.fail(key, "is not a setting that this exporter implements")

    def _take_or_default(self, key: str, default: Any) -> Any:
        value = self.take(key, default)
        return default if value is None and default is not REQUIRED else value

    def _refuse(self, key: str, value: Any, wanted: str) -> NoReturn:
        self.fail(key, f"must be {wanted}, not {_shown(value)}")


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:80]}..."


def is_file_name(value: Any) -> bool:
    """Whether it names a file in the same folder, on any system."""
    return (
        isinstance(value, str)
        and value not in ("", ".", "..")
        and value.isprintable()
        and not {"/", "\\"} & set(value)
    )


def read_small_file(path: Path) -> bytes:
    with explained(f"read {path}"), path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise MoshiError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB")
    return data


def read_json(path: Path) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if key in values and values[key] != value:
                raise MoshiError(f"{path} gives {_shown(key)} two different values")
            values[key] = value
        return values

    try:
        # From bytes, so that json finds the encoding and skips a BOM.
        return json.loads(read_small_file(path), object_pairs_hook=once_each)
    except UnicodeError as error:
        raise MoshiError(
            f"{path} is not valid JSON: it is neither UTF-8 nor UTF-16; save it as UTF-8"
        ) from error
    except (ValueError, RecursionError) as error:
        curly = isinstance(error, json.JSONDecodeError) and error.doc.startswith(
            tuple("“”„‘’«"), error.pos
        )
        cure = "; replace the curly quotes with straight ones" * curly
        raise MoshiError(f"{path} is not valid JSON: {error}{cure}") from error
