# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The apps' import and download, on the folders that Python's writers are given too."""

import os
import signal
import sys

import pytest

from ..support import folders
from .support import ROOT, attempt, run

IMPORT = """
import ctypes, os, sys
library = ctypes.CDLL(sys.argv[1])
sys.exit(library.moshi_app_import_folder(*map(os.fsencode, sys.argv[2:])) != 0)
"""


@pytest.mark.parametrize("writer", ["import", "download"])
@pytest.mark.parametrize("case", folders.CASES, ids=lambda case: case.__name__)
def test_folder(case, writer, core, server, self_test, tmp_path):
    def put(folder):
        if writer == "import":
            return core.install(self_test, folder)
        return core.download(server.url, folder)

    case(put, self_test, tmp_path / "model")


def test_a_kill_at_any_step_loses_nothing(core, self_test, tmp_path):
    shim = tmp_path / "die_at_rename.so"
    run("gcc", "-shared", "-fPIC", "-o", shim, ROOT / "tests/apps/die_at_rename.c")

    def survives(folder, step):
        result = attempt(
            *(sys.executable, "-BS", "-c", IMPORT, core.path, folder, self_test),
            env=os.environ | {"LD_PRELOAD": str(shim), "DIE_AT_RENAME": str(step)},
        )
        assert result.returncode in (0, -signal.SIGKILL), result.stdout
        return result.returncode == 0

    def fail(folder):
        assert "cannot copy manifest.json" in core.install(tmp_path, folder)

    folders.a_kill_at_any_step_loses_nothing(
        survives, fail, self_test, tmp_path / "disk/model"
    )


def test_a_bundle_can_be_imported_from_its_own_folder(core, self_test, tmp_path):
    folder = tmp_path / "model"
    files = folders.fill(folder, folders.files_of(self_test) | folders.MINE)
    assert core.install(folder, folder) == ""
    folders.holds(folder, files)
