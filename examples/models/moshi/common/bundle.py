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

from .checksums import check_file, check_size, is_sealed
from .errors import MoshiError, NotABundle, keyword
from .files import explained
from .json_files import read_json
from .manifest_fields import bad_field
from .source import is_address, source_kind
from .typed import typed

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
_CHECKED = ".checked"  # where the runner may note that the files are sound
_LOCK, _OLD, _NEW = "lock", "old-bundle", "new-bundle-"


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
    """Gives an empty folder, which becomes `output_dir` if the block ends well.

    A bundle already there is replaced, and files that were added to it are kept.
    """
    target = Path(os.path.realpath(output_dir))
    with explained(f"write {output_dir}"):
        _bundle_files(target)
        with _workspace(target) as work:
            # A new name each time: a killed export's workers may still be writing.
            staged = Path(tempfile.mkdtemp(prefix=_NEW, dir=work)) / "new"
            staged.mkdir()
            yield staged
            for path in staged.iterdir():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            _swap(staged, target, work / _OLD)


@contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """A folder beside `target` that one export at a time holds."""
    work = target.with_name(f".{target.name}.partial")
    work.mkdir(parents=True, exist_ok=True)
    if work.is_symlink():
        raise MoshiError(f"{work} is in the export's way; remove it")
    lock = FileLock(work / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MoshiError(
            f"another export is writing {target}; wait for it, or name another folder"
        ) from None
    try:
        _tidy(work, target)  # after an export that was killed
        yield work
    finally:
        try:
            _tidy(work, target)
            with suppress(OSError):  # the next export may have come already
                (work / _LOCK).unlink()
                work.rmdir()
        finally:
            lock.release()


def _tidy(work: Path, target: Path) -> None:
    """Puts back a bundle that was moved aside but not replaced, and removes the rest."""
    if (work / _OLD).exists() and not (target.exists() and any(target.iterdir())):
        (work / _OLD).rename(target)
    for path in (work / _OLD, *work.glob(f"{_NEW}*")):
        shutil.rmtree(path, ignore_errors=True)


def _bundle_files(target: Path) -> list[str]:
    """The files in `target` that an export wrote. Refuses any other kind of folder."""
    if target == Path.cwd() or target in Path.cwd().parents:
        raise MoshiError(
            f"{keyword('output_dir')} {target} holds the working folder; name a new one"
        )
    if os.path.ismount(target):
        raise MoshiError(
            f"{keyword('output_dir')} {target} is a mount point; name a folder in it"
        )
    if not target.exists() or not any(target.iterdir()):
        return []
    try:
        # Not read_manifest: a damaged bundle is one that must be replaced.
        return [MANIFEST, _CHECKED, *_parse(target)["files"]]
    except (MoshiError, KeyError, TypeError) as error:
        raise MoshiError(
            f"{keyword('output_dir')} {target} holds other files, and no manifest that lists "
            "them; name a new or empty folder"
        ) from error


def _swap(staged: Path, target: Path, old: Path) -> None:
    ours = _bundle_files(target)
    if not target.exists():
        staged.rename(target)
        return
    # The user's files are linked first, so that they are never only in `old`.
    for path in target.iterdir():
        if path.name not in ours:
            kept = staged / path.name
            while os.path.lexists(kept):
                kept = kept.with_name(f"{kept.name}.old")
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, kept, symlinks=True, copy_function=_link_or_copy)
            else:
                _link_or_copy(path, kept)
    target.rename(old)
    staged.rename(target)


def _link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, destination, follow_symlinks=False)
