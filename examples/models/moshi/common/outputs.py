# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Outputs that appear whole and together, or not at all, and never on an input."""

import filecmp
import io
import itertools
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from .errors import MoshiError
from .files import explained

Named = Iterable[tuple[str, str | Path | None]]


class _Output(io.FileIO):
    """Names itself on failure, since several outputs may be open at once."""

    def __init__(self, path: Path, mode: str, shown: str | Path) -> None:
        super().__init__(path, mode)
        self._shown = shown

    def write(self, data: Any) -> int:
        with explained(f"write {self._shown}"):
            return super().write(data)


class Outputs:
    """Its files replace their paths when the block ends without an error.

    Without `replace`, if one's name is taken by then, all get a number: NAME-2.srt.
    """

    def __init__(self, replace: bool = True) -> None:
        self.written: list[Path] = []
        self._replace = replace
        self._files: list[tuple[str | Path, BinaryIO]] = []
        self._staged: dict[BinaryIO, tuple[str | Path, Path, Path]] = {}
        self._finishers: list[Callable[[], None]] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._cleanup:
            if error is None:
                self._flush()
                (self._put_in_place if self._replace else self._put_beside)()

    def open(self, path: str | Path) -> BinaryIO:
        """A path, or "-" for stdout."""
        if path == "-":
            with explained("write stdout"):
                sys.stdout.flush()
            self._files.append(("stdout", sys.stdout.buffer))
            return sys.stdout.buffer
        with explained(f"write {path}"):
            # A pipe, a device or a descriptor cannot be replaced; a link is written through.
            descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
            in_place = descriptor or (Path(path).exists() and not Path(path).is_file())
            in_place &= self._replace
            follow = self._replace and not in_place
            target = Path(os.path.realpath(path) if follow else path)
            partial = target if in_place else Path(f"{target}.partial-{os.getpid()}")
            if follow:
                _refuse_read_only(path)
            if not in_place:
                self._cleanup.callback(_remove, partial)
            mode = "ab" if descriptor and in_place else "wb"
            file = io.BufferedWriter(_Output(partial, mode, path))
        # Without a flush, whose failure would hide the first.
        self._cleanup.callback(file.raw.close)
        self._files.append((path, file))
        if not in_place:
            self._staged[file] = (path, partial, target)
        if follow:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, partial)
        return file

    def on_exit(self, finish: Callable[[], None], close: Callable[[], None]) -> None:
        """`finish` runs before the files are put in place, and `close` in any case."""
        self._finishers.append(finish)
        self._cleanup.callback(close)

    def _flush(self) -> None:
        for finish in self._finishers:
            finish()
        for path, file in self._files:
            with explained(f"write {path}"):
                file.flush()
                if file in self._staged:
                    os.fsync(file.fileno())

    def _put_in_place(self) -> None:
        """An old file waits under another name until the last new one is in place."""
        staged, done = list(self._staged.values()), False
        begun: list[tuple[Path, Path, bool]] = []
        try:
            for path, partial, target in staged:
                old, existed = Path(f"{partial}.old"), target.exists()
                begun.append((target, old, existed))
                with explained(f"write {path}"):
                    if existed and len(staged) > 1:
                        target.replace(old)
                    partial.replace(target)
            done = True
        finally:
            for target, old, existed in begun:
                if done or not existed:
                    _remove(old if done else target)
                elif old.exists():
                    old.replace(target)
        self.written = [Path(path) for path, _, _ in staged]

    def _put_beside(self) -> None:
        """A file that has the same bytes already counts as written."""
        for count in itertools.count(1):
            names = {
                partial: target.with_stem(target.stem + f"-{count}" * (count > 1))
                for _, partial, target in self._staged.values()
            }
            new = {p: name for p, name in names.items() if not _same_bytes(p, name)}
            with ExitStack() as undo:
                if all(_claim(name, undo) for name in new.values()):
                    for partial, name in new.items():
                        with explained(f"write {name}"):
                            partial.replace(name)
                    undo.pop_all()
                    self.written = list(names.values())
                    return


def _claim(path: Path, undo: ExitStack) -> bool:
    """In one step, so that two runs cannot both take a name."""
    with explained(f"write {path}"), suppress(FileExistsError):
        path.touch(exist_ok=False)
        undo.callback(_remove, path)
        return True
    return False


def _same_bytes(path: Path, other: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(path, other, shallow=False)
    return False


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _refuse_read_only(path: str | Path) -> None:
    with suppress(FileNotFoundError):
        if not os.stat(path).st_mode & 0o222 or not os.access(path, os.W_OK):
            raise MoshiError(f"{path} is read-only; name another file")


def check_distinct(inputs: Named, outputs: Named) -> None:
    """So that no output replaces an input or another output, under any of its names."""
    taken = {_identity(path, 0): role for role, path in inputs if path}
    for role, path in outputs:
        if path and (file := _identity(path, 1)):
            if file in taken:
                raise MoshiError(f"{taken[file]} and {role} must be different files")
            taken[file] = role


def _identity(path: str | Path, descriptor: int) -> object:
    """None for what cannot be replaced, such as a pipe."""
    try:
        status = os.stat(descriptor if path == "-" else path)
    except OSError:
        return None if path == "-" else os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
