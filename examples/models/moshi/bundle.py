# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A bundle's folder: reading its manifest, and putting a new one in place whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import MoshiError
from .fields import read_json

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


def read_manifest(bundle: str | Path) -> dict[str, Any]:
    path = Path(bundle) / MANIFEST
    if not path.is_file():
        raise MoshiError(
            f"{bundle} is not a bundle (no {MANIFEST}); "
            "make one with `export --model SOURCE --output-dir BUNDLE`"
        )
    manifest = read_json(path)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if type(version) is not int or not isinstance(manifest.get("programs"), list):
        raise MoshiError(f"{path} is not a bundle's manifest; export the bundle again")
    if version > FORMAT_VERSION:
        raise MoshiError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade executorch-moshi"
        )
    return manifest


@contextmanager
def staged_bundle(output_dir: str | Path) -> Iterator[Path]:
    """Gives an empty folder, which becomes `output_dir` if the block ends well.

    A bundle already there is replaced, and files that were added to it are kept.
    """
    target = Path(output_dir).resolve()
    try:
        _bundle_files(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=f".{target.name}.", dir=target.parent
        ) as work:
            staged = Path(work) / "new"
            staged.mkdir()
            yield staged
            for path in staged.iterdir():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            _swap(staged, target, Path(work) / "old")
    except OSError as error:
        raise MoshiError(
            f"cannot write {output_dir}: {error.strerror or error}"
        ) from error


def _bundle_files(target: Path) -> list[str]:
    """The files in `target` that an export wrote. Refuses any other kind of folder."""
    if target == Path.cwd() or target in Path.cwd().parents:
        raise MoshiError(
            f"--output-dir {target} holds the working folder; name a new one"
        )
    if os.path.ismount(target):
        raise MoshiError(f"--output-dir {target} is a mount point; name a folder in it")
    if not target.exists() or not any(target.iterdir()):
        return []
    try:
        return [MANIFEST, *read_manifest(target)["files"]]
    except (MoshiError, KeyError, TypeError) as error:
        raise MoshiError(
            f"--output-dir {target} holds other files; name a new or empty folder"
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
    try:
        target.rename(old)
        staged.rename(target)
    finally:
        if not target.exists():
            old.rename(target)


def _link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, destination, follow_symlinks=False)
