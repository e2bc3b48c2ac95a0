# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds the C++ runner on first use, against the installed executorch wheel."""

import errno
import hashlib
import importlib.metadata
import importlib.util
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ..common.errors import MoshiError
from .ready_built import ready_library, ready_program

SOURCE = Path(__file__).parent.parent / "runner"
_LIBRARY = "libmoshi.dylib" if sys.platform == "darwin" else "libmoshi.so"
_PROGRAM = "moshi_runner"
_WORK = "moshi-partial-build-"
_log = logging.getLogger(__name__)


def library_path() -> Path:
    """The shared library with the C API, built if need be."""
    return ready_library(_LIBRARY, SOURCE / "include") or _built() / _LIBRARY


def runner_path() -> Path:
    """The `moshi_runner` program, built if need be."""
    return ready_program(_PROGRAM) or _built() / _PROGRAM


def build_project(source: Path, folder: Path, options: Sequence[str] = ()) -> None:
    """Configures and builds a CMake project that uses the executorch wheel."""
    import cmake
    import ninja

    _require_compiler()
    program = str(Path(cmake.CMAKE_BIN_DIR) / "cmake")
    configure = [
        *(program, "-S", str(source), "-B", str(folder), "-G", "Ninja"),
        f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR) / 'ninja'}",
        f"-DCMAKE_PREFIX_PATH={_executorch_folder()}",
        "-DCMAKE_BUILD_TYPE=Release",
        *options,
    ]
    for command in (configure, [program, "--build", str(folder)]):
        status, output = _run(command)
        if status:
            if os.strerror(errno.ENOSPC).encode() in output:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            log = folder.with_name(f"{folder.name}.log")
            log.write_bytes(output)
            raise MoshiError(
                f"the runner did not build; the compiler's output is in {log}"
            )


def _run(command: Sequence[str]) -> tuple[int, bytes]:
    """If we are interrupted, the compilers end before their folder is removed."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
                process.communicate()
            raise
    return process.returncode, output


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EXECUTORCH_MOSHI_CACHE") or home / "executorch-moshi")


@cache
def _built() -> Path:
    root = cache_folder()
    folder = root.resolve() / f"runner-{_fingerprint()}"
    try:
        if not _is_whole(folder):
            root.mkdir(parents=True, exist_ok=True)
            _build_once(folder)
    except OSError as error:
        raise MoshiError(
            f"cannot build the runner in {root}: {error.strerror}; "
            "set EXECUTORCH_MOSHI_CACHE to a folder that can be written"
        ) from error
    return folder


def _is_whole(folder: Path) -> bool:
    """A cache cleaner may take one file, and a power cut may leave one empty."""
    files = (folder / _LIBRARY, folder / _PROGRAM)
    return all(path.is_file() and path.stat().st_size for path in files)


def _build_once(folder: Path) -> None:
    lock = FileLock(folder.with_name("build.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        _log.warning("Waiting for another build of the runner ...")
        lock.acquire()
    try:
        if not _is_whole(folder):
            # With the lock held, a work folder is what a killed build left.
            for path in (folder, *folder.parent.glob(f"{_WORK}*")):
                shutil.rmtree(path, ignore_errors=True)
            _build(folder)
    finally:
        lock.release()


def _build(folder: Path) -> None:
    _log.warning("Building the C++ runner, once ...")
    with tempfile.TemporaryDirectory(prefix=_WORK, dir=folder.parent) as work:
        build_project(SOURCE, Path(work), _backend_options())
        staged = Path(work) / "staged"
        staged.mkdir()
        for name in (_LIBRARY, _PROGRAM):
            shutil.copy2(Path(work) / name, staged)
        staged.rename(folder)


def _backend_options() -> list[str]:
    """The accelerators that the wheel has, and that this machine can use."""
    libraries = _executorch_folder() / "lib"
    usable = {"coreml": True, "qnn": os.environ.get("QNN_SDK_ROOT")}
    return [
        f"-DMOSHI_{name.upper()}=ON"
        for name, wanted in usable.items()
        if wanted and any(libraries.glob(f"libexecutorch_backend_{name}.*"))
    ]


def _fingerprint() -> str:
    # The library finds ExecuTorch by its path, so that is part of the key.
    identity = f"{importlib.metadata.version('executorch')} {_executorch_folder()}"
    digest = hashlib.sha256(" ".join([identity, *_backend_options()]).encode())
    for path in sorted(SOURCE.rglob("*")):
        if path.suffix in (".cmake", ".cpp", ".h", ".txt"):
            digest.update(str(path.relative_to(SOURCE)).encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _executorch_folder() -> Path:
    spec = importlib.util.find_spec("executorch")
    for folder in map(Path, spec and spec.submodule_search_locations or []):
        if (folder / "share" / "cmake").is_dir():
            return folder
    raise MoshiError("the runner needs the executorch wheel: pip install executorch")


def _compiler_runs(name: str) -> bool:
    # macOS has a c++ that only offers to install one.
    found = shutil.which(name)
    return bool(
        found
        and not subprocess.run([found, "--version"], capture_output=True).returncode
    )


def _require_compiler() -> None:
    if sys.platform == "win32":
        raise MoshiError("the runner builds on Linux and macOS; on Windows, use WSL")
    chosen = os.environ.get("CXX", "").split()[:1]
    if not any(map(_compiler_runs, chosen or ["c++", "g++", "clang++"])):
        cure = (
            "xcode-select --install"
            if sys.platform == "darwin"
            else "`sudo apt install g++` or `sudo dnf install gcc-c++`"
        )
        found = f"CXX={chosen[0]} was not found" if chosen else "none was found"
        raise MoshiError(
            f"the runner needs a C++17 compiler, and {found}; install one: {cure}"
        )
