# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Output files that appear whole or not at all."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import MoshiError


@contextmanager
def whole_file(path: str | Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` only if the block ends without an error.

    "-" is stdout.
    """
    if path == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    # A pipe, a device or a descriptor cannot be replaced, and a link is written through.
    descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    in_place = descriptor or (Path(path).exists() and not Path(path).is_file())
    target = Path(path) if in_place else Path(path).resolve()
    partial = target if in_place else Path(f"{target}.partial-{os.getpid()}")
    try:
        with partial.open("ab" if descriptor else "wb") as file:
            yield file
            if not in_place:
                file.flush()
                os.fsync(file.fileno())
        if not in_place:
            partial.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MoshiError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if not in_place and partial.exists():
            partial.unlink()


def check_distinct(paths: Mapping[str, str | Path | None]) -> None:
    """So that no output replaces an input, or another output. The keys are flags."""
    seen: dict[Path, str] = {}
    for flag, path in paths.items():
        if path and path != "-":
            other = seen.setdefault(Path(path).resolve(), flag)
            if other != flag:
                raise MoshiError(f"{other} and {flag} must be different files")
