# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A runner that is built already: finding the user's, and checking and copying an SDK."""

import ctypes
import hashlib
import os
import re
import shutil
from pathlib import Path

from ..common.errors import MoshiError, keyword
from ..common.files import explained
from ..common.staging import Kind

LISTING = Path("share/moshi/SHA256SUMS")
VARIABLE = "EXECUTORCH_MOSHI_RUNNER"
_FIX = "name an SDK or the runner's CMake build folder, or unset it"


def ready_folder() -> Path | None:
    """The folder that the variable names, if it is set."""
    value = os.environ.get(VARIABLE)
    if not value:
        return None
    # A service's or a container's settings pass through no shell.
    folder = Path(os.path.abspath(os.path.expanduser(value)))
    with explained(f"read {VARIABLE}={value}"):
        if not folder.is_dir():
            problem = "is not a folder" if folder.exists() else "does not exist"
            raise MoshiError(f"{VARIABLE} names {folder}, which {problem}; {_FIX}")
    return folder


def ready_program(name: str) -> Path | None:
    path = _find("bin", name)
    if path and not os.access(path, os.X_OK):
        raise MoshiError(f"{VARIABLE}: {path} may not be run; `chmod +x` it")
    return path


def ready_library(name: str, headers: Path) -> Path | None:
    """It must load here, and have each function that the headers declare."""
    path = _find("lib", name)
    if not path:
        return None
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise MoshiError(
            f"{VARIABLE}: cannot load {path} ({error}); it needs the whole "
            "folder, built for this system and processor"
        ) from error
    declared = "".join(header.read_text() for header in sorted(headers.glob("*.h")))
    for function in re.findall(r"MOSHI_API[^;(#]*\b(moshi_\w+)\(", declared):
        if not hasattr(library, function):
            raise MoshiError(
                f"{VARIABLE}: {path} is older than this package, and lacks "
                f"{function}; build it again from this release"
            )
    return path


def _find(subfolder: str, name: str) -> Path | None:
    folder = ready_folder()
    if not folder:
        return None
    with explained(f"read {VARIABLE}={folder}"):
        for path in (folder / subfolder / name, folder / name):
            if path.is_file():
                return path
    raise MoshiError(
        f"{VARIABLE} names {folder}, which holds neither {subfolder}/{name} "
        f"nor {name}; {_FIX}"
    )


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


def _our_files(target: Path) -> list[Path]:
    """A folder is replaced only if it holds an SDK as it was written, and nothing else."""
    listing = _listing(target)
    folders = {folder for name in listing for folder in (*name.parents, LISTING.parent)}
    for path in target.rglob("*"):
        name = path.relative_to(target)
        if path.is_dir():
            ours = name in folders
        else:
            ours = name == LISTING or _has_digest(path, listing.get(name))
        if path.is_symlink() or not ours:
            what = "has been changed" if name in listing else "is no part of an SDK"
            raise MoshiError(
                f"{keyword('output_dir')} {target} holds {name}, which {what}; "
                "move it away, or name a new or empty folder"
            )
    return list(target.iterdir())


SDK = Kind(LISTING.parts[0], _our_files)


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
