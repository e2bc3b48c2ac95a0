# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Progress goes to stderr, and a command's result to stdout or a JSON file."""

import json
import logging
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from .. import common
from ..common.errors import MoshiError, NotABundle, NotACheckpoint, Worded
from ..common.files import explained
from ..common.outputs import Outputs


def as_flag(name: str, value: str) -> str:
    flag = "--" + name.removesuffix("_path").replace("_", "-")
    return flag if value in ("", "True") else f"{flag} {value}"


def say(line: str) -> None:
    line = line.worded(as_flag) if isinstance(line, Worded) else line
    with suppress(OSError):  # the terminal has closed
        print(line, file=sys.stderr, flush=True)


def describe(error: MoshiError) -> str:
    message = error.worded(as_flag)
    if isinstance(error, NotABundle):
        command = f"export --model {shlex.quote(error.given)} --output-dir bundle"
        return f"{message}; make one with: executorch-moshi {command}"
    if isinstance(error, NotACheckpoint):
        command = f"run {shlex.quote(error.given)} --input AUDIO"
        return f"{message}; use it with: executorch-moshi {command}"
    return message


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.msg if isinstance(record.msg, Worded) else record.getMessage())


@contextmanager
def say_warnings() -> Iterator[None]:
    """Those of the common layer, whose keywords are flags here."""
    logger, handler = logging.getLogger(common.__name__), _Warnings()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def reporter(
    json_path: str | None, outputs: Outputs | None = None
) -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """Opens the JSON file before the long work, so that a wrong path wastes none."""
    with nullcontext(outputs) if outputs else Outputs() as files:
        file = files.open(json_path) if json_path else None

        def report(table: str, result: dict[str, Any]) -> None:
            if json_path != "-":
                with explained("write stdout"):
                    print(table, flush=True)
            if file:
                file.write(json.dumps(result, indent=1).encode() + b"\n")

        yield report
