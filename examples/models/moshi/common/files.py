# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The user's files: inputs that may be stdin, and outputs that are whole or absent."""

import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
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
        raise MoshiError(f"cannot {action}: {error.strerror or error}") from error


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
    return "stdin" if path == "-" else str(path)


@contextmanager
def open_input(path: str | Path, seekable: bool = False) -> Iterator[BinaryIO]:
    """Opens a file, or stdin for "-". With `seekable`, a pipe is first copied to disk."""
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
        if seekable and not file.seekable():
            with explained(f"copy {name} to {tempfile.gettempdir()}"):
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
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


class _Output(io.FileIO):
    """Names itself on failure, since several outputs may be open at once."""

    def __init__(self, path: Path, mode: str, shown: str | Path) -> None:
        super().__init__(path, mode)
        self._shown = shown

    def write(self, data: Any) -> int:
        with explained(f"write {self._shown}"):
            return super().write(data)


@contextmanager
def whole_file(path: str | Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` only if the block ends without an error.

    "-" is stdout.
    """
    if path == "-":
        with explained("write stdout"):
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        return
    with explained(f"write {path}"):
        # A pipe, a device or a descriptor cannot be replaced, and a link is written through.
        descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        in_place = descriptor or (Path(path).exists() and not Path(path).is_file())
        target = Path(path if in_place else os.path.realpath(path))
        partial = target if in_place else Path(f"{target}.partial-{os.getpid()}")
        file = io.BufferedWriter(_Output(partial, "ab" if descriptor else "wb", path))
    try:
        if not in_place:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, partial)
        yield file
        with explained(f"write {path}"):
            file.flush()
            if not in_place:
                os.fsync(file.fileno())
                partial.replace(target)
    finally:
        file.raw.close()  # without a flush, whose failure would hide the first
        if not in_place:
            partial.unlink(missing_ok=True)


def check_distinct(paths: Mapping[str, str | Path | None]) -> None:
    """So that no output replaces an input, or another output. The keys name them."""
    seen: dict[str, str] = {}
    for flag, path in paths.items():
        if path and path != "-":
            other = seen.setdefault(os.path.realpath(path), flag)
            if other != flag:
                raise MoshiError(f"{other} and {flag} must be different files")
