# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Export's and `pull`'s way of putting a bundle in a folder."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from examples.models.moshi import MoshiError
from examples.models.moshi.common import staging
from examples.models.moshi.common.bundle.download import download
from examples.models.moshi.common.bundle.manifest import BUNDLE

from ...support import delivery, folders


def stage(bundle, folder):
    with staging.staged_folder(folder, BUNDLE) as staged:
        for name in delivery.listed(bundle):
            shutil.copy(bundle / name, staged)


@pytest.fixture(params=["export", "pull"])
def write(request, demo, monkeypatch):
    if request.param == "export":
        yield lambda folder: stage(demo, folder)
    else:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with delivery.serving(demo) as server:
            yield lambda folder: download(server.url, folder)


@pytest.mark.parametrize("case", folders.CASES, ids=lambda case: case.__name__)
def test_folder(case, write, demo, tmp_path):
    def put(folder):
        try:
            write(folder)
        except MoshiError as error:
            return str(error)
        return ""

    case(put, demo, tmp_path / "model")


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_loses_nothing(write, demo, tmp_path):
    def survives(folder, step):
        """The disk is put back as it was at that rename, as if no handler had run."""
        renames, rename = [], Path.rename

        def counted(source, target):
            renames.append(source)
            if len(renames) == step:
                shutil.copytree(folder.parent, tmp_path / "at the kill")
                raise Killed
            return rename(source, target)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "rename", counted)
            write(folder)
            return True
        # The handlers did run, as at Ctrl-C, and that must leave a whole bundle too.
        assert (
            step == 1 or folders.tree(folder) == folders.files_of(demo) | folders.MINE
        )
        shutil.rmtree(folder.parent)
        (tmp_path / "at the kill").rename(folder.parent)
        return False

    def fail(folder):
        with suppress(Killed), staging.staged_folder(folder, BUNDLE):
            raise Killed
        work = staging.work_folder(folder)
        if (work / staging.DOWNLOADED).exists():  # for the next download to go on from
            shutil.rmtree(work)

    folders.a_kill_at_any_step_loses_nothing(
        survives, fail, demo, tmp_path / "disk/model"
    )


def test_an_empty_working_folder_is_taken(write, demo, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    write(".")
    assert folders.tree(Path()) == folders.files_of(demo)
