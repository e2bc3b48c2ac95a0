# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A bundle's folder: reading its manifest, and putting a new one in place whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import MoshiError, NotABundle, keyword
from ..files import explained
from ..json_files import read_json
from ..source import is_address, source_kind
from ..typed import typed
from .checksums import check_file, check_size, is_sealed
from .fields import bad_field

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
_CHECKED = ".checked"  # where the runner may note that the files are sound
# All that we make or delete in a work folder. apps/shared/folders.cpp has the same.
_LOCK, _NEW, _WHOLE, _REPLACED = "lock", "new-bundle-", "whole-bundle", "replaced-files"
DOWNLOADED = "downloaded-files"


def read_manifest(bundle: str | Path) -> dict[str, Any]:
    """Every field that Python uses has its type, and none has changed since export."""
    path, manifest = Path(bundle) / MANIFEST, _parse(bundle)
    if name := bad_field(manifest):
        raise MoshiError(
            f'{path}: "{name}" is missing or invalid; export the bundle again'
        )
    if not is_sealed(manifest):
        raise MoshiError(
            f"{path} is damaged: it does not match its checksum; copy the bundle "
            'again or, if you edited it, set "checksum" to null'
        )
    # Format 2 said "xnnpack" for our own kernels too, and told them apart by "linear".
    if (target := manifest.get("target") or {}).pop("linear", None) == "kernel":
        for part in (manifest, target, *manifest["programs"]):
            if part.get("backend") == "xnnpack":
                part["backend"] = "cpu"
    return {key: value for key, value in manifest.items() if value is not None}


@typed
def check_bundle(bundle: str | Path) -> bool:
    """Reads every file, and raises MoshiError for one that is not what was exported.

    False for an early bundle, which has no checksums: only its sizes were checked.
    """
    manifest = read_manifest(bundle)
    for program in manifest["programs"]:
        check_size(Path(bundle) / program["file"], program["bytes"])
    for name, entry in manifest.get("checksums", {}).items():
        check_file(Path(bundle) / name, entry)
    return "checksums" in manifest


def bundle_files(bundle: str | Path) -> list[tuple[str, Path]]:
    """Each file that export wrote, with a name for it in a message."""
    names = [MANIFEST, *read_manifest(bundle)["files"]]
    return [(f"the bundle's {name}", Path(bundle) / name) for name in names]


def _parse(bundle: str | Path) -> dict[str, Any]:
    if is_address(bundle):
        raise MoshiError(
            "a bundle is a folder, not an address; download it first with `pull`"
        )
    path = Path(bundle) / MANIFEST
    with explained(f"read {path}"):
        if not path.is_file():
            raise _no_manifest(bundle)
    manifest = read_json(path, as_runner=True)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if (
        type(version) is not int
        or version < 1
        or not isinstance(manifest.get("programs"), list)
    ):
        raise MoshiError(f"{path} is not a bundle's manifest; export the bundle again")
    if version > FORMAT_VERSION:
        raise MoshiError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade executorch-moshi"
        )
    return manifest


def _no_manifest(bundle: str | Path) -> MoshiError:
    if kind := source_kind(bundle):
        return NotABundle(f"{bundle} {kind}, not a bundle", bundle)
    return MoshiError(f"{bundle} is not a bundle (no {MANIFEST}); `export` makes one")


@contextmanager
def staged_bundle(output_dir: str | Path) -> Iterator[Path]:
    """Gives an empty folder, whose bundle goes to `output_dir` if the block ends well.

    A bundle already there is replaced. Files that were added to it stay where they are.
    """
    target = Path(os.path.realpath(output_dir))
    with explained(f"write {output_dir}"), workspace(target) as work:
        # A new name each time: a killed export's workers may still be writing.
        staged = Path(tempfile.mkdtemp(prefix=_NEW, dir=work)) / "new"
        staged.mkdir()
        yield staged
        commit(staged, target)


def work_folder(target: Path) -> Path:
    return target.parent / f".{target.name}.partial"


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """A folder beside `target` that one writer at a time holds."""
    if os.path.ismount(target):
        raise MoshiError(
            f"{keyword('output_dir')} {target} is a mount point; name a folder in it"
        )
    work = work_folder(target)
    if not (work / _WHOLE).exists():
        _our_files(target)
    work.mkdir(parents=True, exist_ok=True)
    if work.is_symlink():
        raise MoshiError(f"{work} is in the way; remove it")
    lock = FileLock(work / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MoshiError(
            f"another export or download is writing {target}; wait for it, or name "
            "another folder"
        ) from None
    try:
        _settle(work, target)  # after a writer that was killed
        yield work
    finally:
        try:
            _settle(work, target)
            with suppress(OSError):  # it holds something to go on from
                (work / DOWNLOADED).rmdir()
            with suppress(OSError):  # the next writer may have come already
                (work / _LOCK).unlink()
                work.rmdir()
        finally:
            lock.release()


def commit(staged: Path, target: Path) -> None:
    """After this `staged` goes to `target`, even if the next writer has to finish it."""
    for path in staged.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    _our_files(target)  # it may have changed meanwhile
    staged.rename(work_folder(target) / _WHOLE)
    _settle(work_folder(target), target)


def _settle(work: Path, target: Path) -> None:
    """Moves a whole bundle in, from wherever that stopped, and removes what is over.

    Only our files move, so the user's are never anywhere but in `target`. Manifests go
    last: the old one lists what is still to go out, and the new one marks the end.
    """
    whole, replaced = work / _WHOLE, work / _REPLACED
    if (whole / MANIFEST).exists() and not target.exists():
        whole.rename(target)
    elif (whole / MANIFEST).exists():
        if (target / MANIFEST).exists():
            replaced.mkdir(exist_ok=True)
            for path in _our_files(target):
                path.rename(replaced / path.name)
        for path in _manifest_last(whole):
            place = free = target / path.name
            while os.path.lexists(free):
                free = free.with_name(f"{free.name}.old")
            if free != place:
                place.rename(free)
            path.rename(place)
    for path in (whole, replaced, *work.glob(f"{_NEW}*")):
        shutil.rmtree(path, ignore_errors=True)


def _manifest_last(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST)


def _our_files(target: Path) -> list[Path]:
    """The files in `target` that we wrote. Refuses any other kind of folder."""
    paths = _manifest_last(target) if target.exists() else []
    if not paths:
        return []
    # Not read_manifest: a damaged bundle is one that must be replaced.
    manifest = None
    with suppress(MoshiError):
        if (target / MANIFEST).is_file():
            manifest = read_json(target / MANIFEST, as_runner=True)
    match manifest:
        case {"format_version": version, "programs": [_, *_], "files": [*files]} if (
            type(version) in (int, float)
        ):
            ours = [MANIFEST, _CHECKED, *files]
            return [path for path in paths if path.name in ours and not path.is_dir()]
    cause = (
        f"its {MANIFEST} is not a bundle's"
        if paths[-1].name == MANIFEST
        else f"no {MANIFEST}"
    )
    raise MoshiError(
        f"{keyword('output_dir')} {target} is not a bundle: it holds other files, and "
        f"{cause}; name a new or empty folder"
    )
