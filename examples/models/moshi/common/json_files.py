# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""JSON files, with a message for each way in which people spoil one."""

import json
from pathlib import Path
from typing import Any

from .errors import MoshiError
from .files import read_small_file


def shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:80]}..."


def read_json(path: Path) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if key in values and values[key] != value:
                raise MoshiError(f"{path} gives {shown(key)} two different values")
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
        fix = "; replace the curly quotes with straight ones" * curly
        raise MoshiError(f"{path} is not valid JSON: {error}{fix}") from error
