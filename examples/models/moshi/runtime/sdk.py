# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""An SDK's folder: checking it, and putting a new one in place whole."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..common.errors import MoshiError, keyword
from ..common.files import explained

LISTING = Path("share/moshi/SHA256SUMS")


def is_whole(folder: Path) -> bool:
    """A cache cleaner may take one file, and a power cut may leave one empty."""
    files = [folder / name for name in _listing(folder)]
    return bool(files) and all(path.is_file() and path.stat().st_size for path in files)


def copy_sdk(source: Path, destination: Path) -> None:
    """Copies the files that `source` lists, if it lists any."""
    listing = _listing(source)
    for name, digest in listing.items():
        if not _has_digest(source / name, digest):
            raise MoshiError(
                f"{source / name} is missing or damaged; delete {source}, "
                "and have it built again"
            )
    for name in [*listing, LISTING] if listing else []:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, destination / name)


@contextmanager
def staged_sdk(output_dir: str | Path) -> Iterator[Path]:
    """Gives an empty folder, which becomes `output_dir` if the block ends well.

    That may hold an SDK as it was written, and nothing else.
    """
    target = Path(os.path.realpath(output_dir))
    with explained(f"write {output_dir}"):
        _require_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{target.name}.partial-"
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as work:
            new, old = Path(work, "new"), Path(work, "old")
            new.mkdir()
            yield new
            for path in filter(Path.is_file, new.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            _require_replaceable(target)  # a build takes a while
            try:
                if target.exists():
                    shutil.copymode(target, new)
                    target.rename(old)
                new.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)


def _require_replaceable(target: Path) -> None:
    named = f"{keyword('output_dir')} {target}"
    if target in (Path.cwd(), *Path.cwd().parents):
        raise MoshiError(f"{named} holds the working folder; name a new one")
    if os.path.ismount(target):
        raise MoshiError(f"{named} is a mount point; name a folder in it")
    if not target.exists():
        return
    if not target.is_dir():
        raise MoshiError(f"{named} is a file; name a new or empty folder")
    listing = _listing(target)
    folders = {folder for name in listing for folder in name.parents}
    waiting = sorted(target.iterdir())
    while waiting:
        path = waiting.pop(0)
        name = path.relative_to(target)
        if path.is_symlink():
            ours = False
        elif path.is_dir():
            ours = name in folders or bool(listing) and name in LISTING.parents
            waiting += sorted(path.iterdir()) if ours else []
        else:
            ours = name == LISTING or _has_digest(path, listing.get(name))
        if not ours:
            what = "has been changed" if name in listing else "is no part of an SDK"
            raise MoshiError(
                f"{named} holds {name}, which {what}; move it away, "
                "or name a new or empty folder"
            )


def _listing(folder: Path) -> dict[Path, str]:
    """Each file's SHA-256, as runner/cmake/list_files.cmake wrote them."""
    if not (folder / LISTING).is_file():
        return {}
    text = (folder / LISTING).read_text(errors="replace")
    # No part of a name starts with a dot, so each stays in the folder.
    lines = re.findall(r"^(\w{64})  ((?:\w[\w.+-]*/)*\w[\w.+-]*)$", text, re.MULTILINE)
    return {Path(name): digest for digest, name in lines}


def _has_digest(path: Path, digest: str | None) -> bool:
    return bool(digest and path.is_file()) and (
        hashlib.sha256(path.read_bytes()).hexdigest() == digest
    )
