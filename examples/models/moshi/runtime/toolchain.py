# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The C++ compiler, CMake and Ninja, as the runner's build calls them."""

import errno
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..common.errors import MoshiError


def compiler() -> str | None:
    """What the compiler that CMake would take says of itself, if one runs."""
    chosen = os.environ.get("CXX", "").strip()
    for command in [chosen] if chosen else ["c++", "g++", "clang++"]:
        # Being there is not enough: macOS has a c++ that only offers to install one.
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            words = [command] if os.path.isfile(command) else shlex.split(command)
            said = subprocess.run(
                [*words, "--version"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
            )
            # The other lines are in the user's language.
            return f"{command}: {said.stdout.splitlines()[:1]}"
    return None


def require_compiler() -> None:
    if sys.platform == "win32":
        raise MoshiError("the runner builds on Linux and macOS; on Windows, use WSL")
    if not compiler():
        fix = (
            "xcode-select --install"
            if sys.platform == "darwin"
            else "`sudo apt install g++` or `sudo dnf install gcc-c++`"
        )
        chosen = os.environ.get("CXX", "").strip()
        found = f"CXX={chosen} was not found" if chosen else "none was found"
        raise MoshiError(
            f"the runner needs a C++17 compiler, and {found}; install one: {fix}"
        )


def build(source: Path, folder: Path, options: Sequence[str]) -> None:
    import ninja

    require_compiler()
    configure = [
        *("-S", str(source), "-B", str(folder), "-G", "Ninja"),
        f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR) / 'ninja'}",
        "-DCMAKE_BUILD_TYPE=Release",
        *options,
    ]
    for arguments in (configure, ["--build", str(folder)]):
        status, output = _cmake(arguments)
        if status:
            log = folder.with_name(f"{folder.name}.log")
            log.write_bytes(output)
            raise MoshiError(
                f"the runner did not build; the compiler's output is in {log}"
            )


def install(folder: Path, prefix: Path) -> None:
    """Writes the SDK of a finished build."""
    status, output = _cmake(["--install", str(folder), "--prefix", str(prefix)])
    if status:
        reason = output.decode(errors="replace").rpartition("CMake Error")[2]
        raise MoshiError(
            f"CMake cannot install the build in {folder}: {' '.join(reason.split())}"
        )


def _cmake(arguments: Sequence[str]) -> tuple[int, bytes]:
    """If we are interrupted, the compilers end before their folder is removed."""
    import cmake

    # These are for the user's own installs, and would send ours astray.
    theirs = ("DESTDIR", "CMAKE_INSTALL_MODE")
    with subprocess.Popen(
        [str(Path(cmake.CMAKE_BIN_DIR) / "cmake"), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        env={name: text for name, text in os.environ.items() if name not in theirs},
    ) as process:
        try:
            output, _ = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
                process.communicate()
            raise
    if process.returncode and os.strerror(errno.ENOSPC).encode() in output:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return process.returncode, output
