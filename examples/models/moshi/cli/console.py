# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Progress goes to stderr, and a verb's result to stdout or a JSON file."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ..common.errors import Worded
from ..common.files import explained, whole_file
from ..common.results import Bar


def as_flag(name: str, value: str) -> str:
    flag = "--" + name.removesuffix("_path").replace("_", "-")
    return flag if value in ("", "True") else f"{flag} {value}"


def say(line: str) -> None:
    line = line.worded(as_flag) if isinstance(line, Worded) else line
    redrawn = isinstance(line, Bar) and not line.full and sys.stderr.isatty()
    print(line, end="\r" if redrawn else "\n", file=sys.stderr, flush=True)


@contextmanager
def reporter(json_path: str | None) -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """Opens the JSON file before the long work, so that a wrong path wastes none."""
    with whole_file(json_path) if json_path else nullcontext() as file:

        def report(table: str, result: dict[str, Any]) -> None:
            if json_path != "-":
                with explained("write stdout"):
                    print(table, flush=True)
            if file:
                file.write(json.dumps(result, indent=1).encode() + b"\n")

        yield report
