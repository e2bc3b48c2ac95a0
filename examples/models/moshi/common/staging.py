# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Puts a new bundle or SDK in a folder, whole or not at all.

apps/shared/folders.cpp does the same for bundles on a phone.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import MoshiError, keyword
from .files import explained

# All that we make or delete in a work folder.
_LOCK, _NEW, _WHOLE, _REPLACED = "lock", "new-bundle-", "whole-bundle", "replaced-files"
DOWNLOADED = "downloaded-files"


@dataclass(frozen=True)
class Kind:
    """How to tell our own files from the user's."""

    index: str  # the entry of the folder that lists all the others
    # The entries that we wrote, of a folder that is not empty. It may refuse the folder.
    ours: Callable[[Path], list[Path]]


@contextmanager
def staged_folder(output_dir: str | Path, kind: Kind) -> Iterator[Path]:
    """Gives an empty folder, whose files go to `output_dir` if the block ends well.

    They replace what we wrote there before. The user's files stay where they are.
    """
    target = Path(os.path.realpath(output_dir))
    with explained(f"write {output_dir}"), workspace(target, kind) as work:
        # A new name each time: a killed export's workers may still be writing.
        staged = Path(tempfile.mkdtemp(prefix=_NEW, dir=work)) / "new"
        staged.mkdir()
        yield staged
        commit(staged, target, kind)


def work_folder(target: Path) -> Path:
    return target.parent / f".{target.name}.partial"


@contextmanager
def workspace(target: Path, kind: Kind) -> Iterator[Path]:
    """A folder beside `target` that one writer at a time holds."""
    if os.path.ismount(target):
        raise MoshiError(
            f"{keyword('output_dir')} {target} is a mount point; name a folder in it"
        )
    work = work_folder(target)
    if not (work / _WHOLE / kind.index).exists():
        _ours(target, kind)
    work.mkdir(parents=True, exist_ok=True)
    if work.is_symlink():
        raise MoshiError(f"{work} is in the way; remove it")
    lock = FileLock(work / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MoshiError(
            f"another command is writing {target}; wait for it, or name another folder"
        ) from None
    try:
        _settle(work, target, kind)  # after a writer that was killed
        yield work
    finally:
        try:
            _settle(work, target, kind)
            with suppress(OSError):  # it holds something to go on from
                (work / DOWNLOADED).rmdir()
            with suppress(OSError):  # the next writer may have come already
                (work / _LOCK).unlink()
                work.rmdir()
        finally:
            lock.release()


def commit(staged: Path, target: Path, kind: Kind) -> None:
    """After this `staged` goes to `target`, even if the next writer has to finish it."""
    for path in filter(Path.is_file, staged.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    _ours(target, kind)  # it may have changed meanwhile
    staged.rename(work_folder(target) / _WHOLE)
    _settle(work_folder(target), target, kind)


def _settle(work: Path, target: Path, kind: Kind) -> None:
    """Moves a whole set of files in, from wherever that stopped, and removes the rest.

    Only our files move, so the user's are never anywhere but in `target`. Each index
    goes last: the old one lists what is still to go out, and the new one marks the end.
    """
    whole, replaced = work / _WHOLE, work / _REPLACED
    if (whole / kind.index).exists() and not target.exists():
        whole.rename(target)
    elif (whole / kind.index).exists():
        if (target / kind.index).exists():
            replaced.mkdir(exist_ok=True)
            for path in _index_last(_ours(target, kind), kind):
                path.rename(replaced / path.name)
        for path in _index_last(list(whole.iterdir()), kind):
            wanted = free = target / path.name
            while os.path.lexists(free):
                free = free.with_name(f"{free.name}.old")
            if free != wanted:
                wanted.rename(free)
            path.rename(wanted)
    for path in (whole, replaced, *work.glob(f"{_NEW}*")):
        shutil.rmtree(path, ignore_errors=True)


def _index_last(paths: list[Path], kind: Kind) -> list[Path]:
    return sorted(paths, key=lambda path: path.name == kind.index)


def _ours(target: Path, kind: Kind) -> list[Path]:
    if target.is_file():
        raise MoshiError(
            f"{keyword('output_dir')} {target} is a file; name a new or empty folder"
        )
    return kind.ours(target) if target.exists() and any(target.iterdir()) else []
