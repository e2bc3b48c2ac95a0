# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `sdk` command writes a whole folder or none. .ci/wheel builds programs with one."""

import itertools
import os
import resource
import shutil
from pathlib import Path

import pytest

from examples.models.moshi import MoshiError, library_path
from examples.models.moshi.common.staging import staged_folder
from examples.models.moshi.runtime.native import write_sdk
from examples.models.moshi.runtime.sdk import LISTING, SDK, VARIABLE

from ..conftest import ROOT, assert_clean_failure, call, cli


def contents(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


@pytest.fixture
def sdk(tmp_path):
    write_sdk(tmp_path / "sdk")
    return tmp_path / "sdk"


def test_the_cached_runner_is_copied_with_no_compiler(tmp_path):
    cached, sdk = library_path().parent.parent, tmp_path / "new" / "sdk"
    result = cli("sdk", "--output-dir", sdk, env=os.environ | {"PATH": str(tmp_path)})
    assert result.returncode == 0 and "Building" not in result.stderr, result.stderr
    assert contents(sdk).keys() == contents(cached).keys() and os.listdir(
        sdk.parent
    ) == ["sdk"]
    assert call(sdk / "bin/moshi_runner", "--help").returncode == 0


def test_it_has_the_licences_of_the_code_in_its_libraries(sdk):
    texts = {p.parent.name: p.read_text() for p in sdk.glob("share/licenses/*/*")}
    assert texts["moshi"] == (ROOT / "LICENSE").read_text()
    code = b"".join(path.read_bytes() for path in sdk.glob("lib/lib*")).lower()
    known = "executorch xnnpack pthreadpool cpuinfo flatbuffers eigen pocketfft sleef"
    found = {name for name in known.split() if name.encode() in code}
    assert {"xnnpack", "pthreadpool", "cpuinfo"} <= found <= texts.keys()


def test_an_empty_folder_a_link_to_one_and_an_old_sdk_are_replaced(sdk, tmp_path):
    whole = contents(sdk)
    (tmp_path / "empty").mkdir(mode=0o700)
    (tmp_path / "link").symlink_to("empty")
    (sdk / "include/moshi.h").unlink()
    for name in ("link", "sdk"):
        write_sdk(tmp_path / name)
    assert contents(sdk) == contents(tmp_path / "empty") == whole
    assert (tmp_path / "empty").stat().st_mode & 0o777 == 0o700
    assert sorted(os.listdir(tmp_path)) == ["empty", "link", "sdk"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda at: (at / "lib/mine.so").write_text("x"), "lib/mine.so, which is no"),
        (
            lambda at: (at / "include/moshi.h").write_text("x"),
            "moshi.h, which has been",
        ),
        (lambda at: (at / ".git").mkdir(), ".git, which is no"),
        (lambda at: (at / "lib/link").symlink_to("nowhere"), "lib/link, which is no"),
        (lambda at: (at / LISTING).unlink(), "which is no part"),
        (lambda at: (shutil.rmtree(at), at.write_text("x")), "is a file"),
    ],
)
def test_a_folder_with_anything_of_the_users_is_refused(sdk, tmp_path, change, words):
    change(sdk)
    before = contents(tmp_path)
    assert_clean_failure(cli("sdk", "--output-dir", sdk), "--output-dir", sdk, words)
    assert contents(tmp_path) == before


def test_an_empty_working_folder_is_taken(sdk, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    write_sdk(".")
    assert contents(Path()) == contents(sdk)


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with (
        pytest.raises(MoshiError, match="mine.txt"),
        staged_folder(tmp_path / "sdk", SDK),
    ):
        (tmp_path / "sdk").mkdir()
        (tmp_path / "sdk/mine.txt").write_text("keep me")
    assert contents(tmp_path) == {"sdk": False, "sdk/mine.txt": b"keep me"}


def test_a_full_disk_keeps_the_old_sdk(sdk, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    before = contents(tmp_path)
    result = cli("sdk", "--output-dir", sdk, preexec_fn=small_disk)
    assert_clean_failure(result, f"cannot write {sdk}: File too large")
    assert contents(tmp_path) == before


def test_ctrl_c_at_any_rename_leaves_a_whole_sdk(sdk, tmp_path, monkeypatch):
    before, rename = contents(tmp_path), Path.rename

    def interrupted(source, target):
        if next(renames) == step:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    for step in range(1 + 2 * len(os.listdir(sdk))):
        renames = itertools.count()
        with pytest.raises(KeyboardInterrupt):
            write_sdk(sdk)
        assert contents(tmp_path) == before, step


def test_a_source_that_is_not_a_whole_sdk_is_not_copied(sdk, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(sdk))
    (sdk / "include/moshi.h").write_text("damaged")
    with pytest.raises(MoshiError, match="moshi.h is missing or damaged"):
        write_sdk(tmp_path / "copy")
    (sdk / LISTING).unlink()
    with pytest.raises(MoshiError, match="neither an SDK nor a build"):
        write_sdk(tmp_path / "copy")
    (sdk / "cmake_install.cmake").write_text("file(INSTALL libmoshi.so DESTINATION .)")
    with pytest.raises(MoshiError, match="cannot install the build in .*libmoshi.so"):
        write_sdk(tmp_path / "copy")
    assert os.listdir(tmp_path) == ["sdk"]
