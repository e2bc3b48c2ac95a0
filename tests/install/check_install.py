# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The package away from its checkout: installed, and dropped into ExecuTorch."""

import shutil
import sys
import zipfile

import pytest

from .support import FOLDER, ROOT, WORDS, Environment, run


def test_the_wheel_holds_the_folder_and_nothing_else(clone, packages):
    committed = run("git", "ls-files", cwd=clone / FOLDER).splitlines()
    with zipfile.ZipFile(packages["wheel"]) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {
        f"executorch_moshi/{name}"
        for name in committed
        if name != "README.md" and not name.startswith("apps/")
    }


def test_the_demo_works_from_the_wheel(installed):
    assert (installed / "printed.txt").read_text().splitlines()[0].split() == WORDS
    assert (installed / "bundle" / "demo.wav").stat().st_size > 48000


@pytest.mark.parametrize("form", ["sdist", "git"])
def test_the_demo_works_once_installed(tmp_path, packages, form):
    environment = Environment(tmp_path)
    environment.install(packages[form])
    assert not environment.can_import("examples")
    printed = environment.run("executorch-moshi", "demo")
    assert printed.splitlines()[0].split() == WORDS


def test_the_folder_exports_in_upstreams_package(tmp_path, clone):
    environment = Environment(tmp_path)
    package = environment.site / "executorch"
    installed = package.resolve()
    package.unlink()
    shutil.copytree(installed, package)
    shutil.copytree(clone / FOLDER, package / FOLDER, dirs_exist_ok=True)

    # The edit that docs/internals.md asks for, and the reason for it.
    name = "executorch.examples.models.moshi"
    assert not environment.can_import(f"{name}.mimi.test_mimi")
    (package / FOLDER / "mimi").rename(package / FOLDER / "mimi_test")
    assert environment.can_import(f"{name}.mimi_test.test_mimi")

    flags = ("--model", "demo", "--output-dir", "bundle")
    environment.run("python", "-m", f"{name}.export_moshi", *flags)
    # Run from here, where the runner is built already.
    command = (sys.executable, "-m", "examples.models.moshi", "run")
    clip = ("--input", FOLDER / "embedded" / "clip.wav")
    assert (
        run(*command, environment.folder / "bundle", *clip, cwd=ROOT).split() == WORDS
    )
