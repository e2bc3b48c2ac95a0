# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""An export that is killed, doubled or short of disk loses nothing."""

import shutil
import signal
import sys

import pytest

from examples.models.moshi import MoshiError, export
from examples.models.moshi.common.bundle.manifest import BUNDLE
from examples.models.moshi.common.staging import staged_folder

from ...conftest import assert_clean_failure, call
from ...support.comparing import contents
from ...support.processes import small_disk


@pytest.fixture
def bundle(moshi_bundle, tmp_path):
    """With files of the user's own in it."""
    path = shutil.copytree(moshi_bundle, tmp_path / "bundle")
    (path / "notes").mkdir()
    (path / "notes" / "mine.txt").write_text("keep me")
    return path


REPLACED = {"manifest.json": b"new", "notes/mine.txt": b"keep me"}


# An export's last steps, which end as argv[2] says.
STAGE = """
import os, signal, sys
from examples.models.moshi import MoshiError
from examples.models.moshi.common.bundle.manifest import BUNDLE
from examples.models.moshi.common.staging import staged_folder

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

try:
    with staged_folder(sys.argv[1], BUNDLE) as folder:
        (folder / "encoder.pte").write_bytes(bytes(30_000))
        if sys.argv[2] == "while writing":
            die()
except MoshiError as error:
    sys.exit(f"error: {error}")
"""


def test_an_export_to_a_full_disk_keeps_the_old_bundle(bundle, tmp_path):
    before = contents(tmp_path)
    result = call(sys.executable, "-c", STAGE, bundle, "", preexec_fn=small_disk)
    assert_clean_failure(result, f"cannot write {bundle}: File too large")
    assert contents(tmp_path) == before


def test_the_next_export_tidies_up_after_a_killed_one(bundle, tmp_path):
    before = contents(bundle)
    result = call(sys.executable, "-c", STAGE, bundle, "while writing")
    assert result.returncode == -signal.SIGKILL
    with staged_folder(bundle, BUNDLE) as folder:
        assert contents(bundle) == before
        (folder / "manifest.json").write_text("new")
    assert contents(bundle) == REPLACED and list(tmp_path.iterdir()) == [bundle]


def test_a_second_export_to_the_same_folder_is_refused(bundle, tmp_path):
    with staged_folder(bundle, BUNDLE) as folder:
        (folder / "manifest.json").write_text("new")
        result = call(sys.executable, "-c", STAGE, bundle, "")
        assert_clean_failure(result, "another command is writing", bundle)
        with pytest.raises(MoshiError, match="another command"):
            export("demo", bundle)
    assert contents(bundle) == REPLACED and list(tmp_path.iterdir()) == [bundle]


def test_files_that_appear_during_an_export_are_kept(tmp_path):
    with pytest.raises(MoshiError, match="holds other files"):
        with staged_folder(tmp_path / "out", BUNDLE):
            (tmp_path / "out").mkdir()
            (tmp_path / "out" / "mine.txt").write_text("keep me")
    assert contents(tmp_path) == {"out/mine.txt": b"keep me"}
