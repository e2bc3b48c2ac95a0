# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""JSON files, with a message for each way in which people spoil one."""

import json
from pathlib import Path
from typing import Any, NoReturn

from .errors import MoshiError
from .files import read_small_file


def shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:80]}..."


def read_json(path: Path, as_runner: bool = False) -> Any:
    """With `as_runner`, what the runner's parser refuses is refused here too."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if key in values and values[key] != value:
                raise MoshiError(f"{path} gives {shown(key)} two different values")
            if key in values and as_runner:
                raise MoshiError(f"{path} has a key twice: {shown(key)}")
            values[key] = value
        return values

    def no_number(word: str) -> NoReturn:
        raise ValueError(f"it holds {word}")

    data = read_small_file(path)
    if as_runner and not json.detect_encoding(data).startswith("utf-8"):
        raise MoshiError(f"{path} is UTF-16; save it as UTF-8")
    try:
        # From bytes, so that json finds the encoding and skips a BOM.
        return json.loads(
            data,
            object_pairs_hook=once_each,
            parse_constant=no_number if as_runner else None,
        )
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
