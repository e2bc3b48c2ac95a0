# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The user's files: names, inputs that may be stdin, and the system's errors."""

import errno
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import MoshiError
from .limits import MAX_FILE_BYTES


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turns the system's error into "cannot `action`: its reason"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = error.strerror or error
        raise MoshiError(f"cannot {action}: {reason}{fix_for(error)}") from error


def fix_for(error: OSError) -> str:
    crowded = error.errno in (errno.EMFILE, errno.ENFILE)
    return "; close some, or raise the limit with `ulimit -n`" * crowded


def is_file_name(value: Any) -> bool:
    """Whether it names a file in the same folder, on any system."""
    return (
        isinstance(value, str)
        and value not in ("", ".", "..")
        and not re.search(r"[/\\\0-\x1f\x7f\ud800-\udfff]", value)
    )


def read_small_file(path: Path) -> bytes:
    with explained(f"read {path}"), path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise MoshiError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB")
    return data


def input_name(path: str | Path) -> str:
    """For a message. If it is an address, without its password."""
    return "stdin" if path == "-" else re.sub(r"(?<=://)[^/]*@", "", str(path))


@contextmanager
def open_input(path: str | Path) -> Iterator[BinaryIO]:
    """Opens a file, or stdin for "-"."""
    name = input_name(path)
    with ExitStack() as stack:
        with explained(f"read {name}"):
            file: BinaryIO = (
                sys.stdin.buffer
                if path == "-"
                else stack.enter_context(open(path, "rb"))
            )
        if file.isatty():
            raise MoshiError(f"{name} is a terminal; give a file, or pipe one in")
        yield file


def stdin_lines() -> Iterator[str]:
    """Each line as it comes, from UTF-8 or from the UTF-16 that Windows writes."""
    raw: Any = sys.stdin.buffer
    text = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]))
    try:
        yield from iter(text.readline, "")
    except UnicodeError as error:
        raise MoshiError(
            "the text on stdin is neither UTF-8 nor UTF-16; save it as UTF-8"
        ) from error
    finally:
        text.detach()
