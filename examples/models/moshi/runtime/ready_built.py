# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A runner that the user built, or was given: an SDK, or a CMake build folder."""

import ctypes
import os
import re
from pathlib import Path

from ..common.errors import MoshiError
from ..common.files import explained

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
