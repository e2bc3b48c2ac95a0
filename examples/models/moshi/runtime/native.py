# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds the C++ runner on first use, against the installed executorch wheel.

The cache keeps each build as an SDK, so that `sdk` has only to copy one.
"""

import hashlib
import importlib.metadata
import importlib.util
import logging
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ..common.errors import MoshiError
from ..common.staging import staged_folder
from . import sdk, toolchain
from .sdk import VARIABLE, ready_folder, ready_library, ready_program

SOURCE = Path(__file__).parent.parent / "runner"
_LIBRARY = "libmoshi.dylib" if sys.platform == "darwin" else "libmoshi.so"
_PROGRAM = "moshi_runner"
_WORK = "moshi-partial-build-"
_log = logging.getLogger(__name__)


def library_path() -> Path:
    """The shared library with the C API, built if need be."""
    return ready_library(_LIBRARY, SOURCE / "include") or _built() / "lib" / _LIBRARY


def runner_path() -> Path:
    """The `moshi_runner` program, built if need be."""
    return ready_program(_PROGRAM) or _built() / "bin" / _PROGRAM


def write_sdk(output_dir: str | Path) -> None:
    """Makes `output_dir` the SDK of the runner that this package uses."""
    with staged_folder(output_dir, sdk.SDK) as staged:
        source = ready_folder() or _built()
        if (source / "cmake_install.cmake").is_file():
            toolchain.install(source, staged)
        else:
            sdk.copy_sdk(source, staged)
        if not sdk.is_whole(staged):
            raise MoshiError(
                f"{VARIABLE} names {source}, which is neither an SDK nor a build of "
                f"{SOURCE} itself; name one, or unset it"
            )


def build_project(source: Path, folder: Path, options: Sequence[str] = ()) -> None:
    """Configures and builds a CMake project that uses the executorch wheel."""
    wheel = f"-DCMAKE_PREFIX_PATH={_executorch_folder()}"
    toolchain.build(source, folder, [wheel, *options])


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EXECUTORCH_MOSHI_CACHE") or home / "executorch-moshi")


@cache
def _built() -> Path:
    root = cache_folder()
    name, compiler = f"runner-{_fingerprint()}", toolchain.compiler()
    folder = root.resolve() / f"{name}-{_digest(compiler)}"
    try:
        # With the compiler gone, what it built still runs.
        builds = [] if compiler else [*folder.parent.glob(f"{name}-*")]
        if kept := list(filter(sdk.is_whole, builds)):
            return max(kept, key=os.path.getmtime)
        if not sdk.is_whole(folder):
            root.mkdir(parents=True, exist_ok=True)
            _build_once(folder)
    except OSError as error:
        raise MoshiError(
            f"cannot build the runner in {root}: {error.strerror}; "
            "set EXECUTORCH_MOSHI_CACHE to a folder that can be written"
        ) from error
    return folder


def _build_once(folder: Path) -> None:
    lock = FileLock(folder.with_name("build.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        _log.warning("Waiting for another build of the runner ...")
        lock.acquire()
    try:
        if not sdk.is_whole(folder):
            # With the lock held, a work folder is what a killed build left.
            for path in (folder, *folder.parent.glob(f"{_WORK}*")):
                shutil.rmtree(path, ignore_errors=True)
            _build(folder)
    finally:
        lock.release()


def _build(folder: Path) -> None:
    _log.warning("Building the C++ runner, once ...")
    with tempfile.TemporaryDirectory(prefix=_WORK, dir=folder.parent) as name:
        work = Path(name)
        build_project(SOURCE, work, _backend_options())
        toolchain.install(work, work / "staged")
        (work / "staged").rename(folder)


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
    """All that a build depends on but the compiler. Machines may share a home."""
    wheel = (_executorch_folder(), importlib.metadata.version("executorch"))
    machine = (sys.platform, platform.machine(), platform.libc_ver())
    sources = [
        (path.relative_to(SOURCE), hashlib.sha256(path.read_bytes()).digest())
        for path in sorted(SOURCE.rglob("*"))
        if path.suffix in (".cmake", ".cpp", ".h", ".in", ".txt")
    ]
    return _digest((wheel, machine, _backend_options(), sources))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _executorch_folder() -> Path:
    spec = importlib.util.find_spec("executorch")
    for folder in map(Path, spec and spec.submodule_search_locations or []):
        if (folder / "share" / "cmake").is_dir():
            return folder
    raise MoshiError(
        f"there is no runner: set {VARIABLE} to an SDK's folder, or have one built "
        "here with `pip install --no-deps executorch cmake ninja`"
    )
