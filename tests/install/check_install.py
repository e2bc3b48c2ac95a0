# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The package away from its checkout: installed, and dropped into ExecuTorch.

Each test has a new environment that holds only the declared dependencies. They are
links into this one, because installing PyTorch again takes minutes.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent.parent
FOLDER = Path("examples/models/moshi")
WORDS = (ROOT / FOLDER / "embedded" / "clip.txt").read_text().split()


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def dependencies():
    """What pyproject.toml asks for, and what that asks for in turn."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    waiting, seen = [Requirement(line) for line in project["dependencies"]], set()
    while waiting:
        wanted = waiting.pop()
        found = importlib.metadata.distribution(wanted.name)
        for extra in {"", *wanted.extras}:
            if (found.name, extra) not in seen:
                seen.add((found.name, extra))
                for need in map(Requirement, found.requires or []):
                    if not need.marker or need.marker.evaluate({"extra": extra}):
                        waiting.append(need)
    return [importlib.metadata.distribution(name) for name in {n for n, _ in seen}]


class Environment:
    def __init__(self, folder, cache):
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        venv.create(folder / "venv", symlinks=True)
        (self.site,) = folder.glob("venv/lib/python*/site-packages")
        names = {file.parts[0] for found in dependencies() for file in found.files}
        for name in names - {"..", "__pycache__"}:
            (self.site / name).symlink_to(Path(sysconfig.get_path("purelib")) / name)
        self._variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self._variables["EXECUTORCH_MOSHI_CACHE"] = str(cache)

    def run(self, program, *arguments):
        command = (self.python.with_name(program), *arguments)
        return run(*command, cwd=self.folder, env=self._variables)

    def can_import(self, module):
        script = f"""
import importlib.util
try:
    print(bool(importlib.util.find_spec({module!r})))
except ImportError:
    print(False)
"""
        return self.run("python", "-c", script) == "True\n"


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "mes essais é").mkdir()
    new = Environment(tmp_path / "mes essais é", tmp_path / "cache")
    assert not any(map(new.can_import, ("executorch_moshi", "examples", "moshi")))
    return new


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What is committed, and nothing that lies about."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder)
    return folder


@pytest.fixture(scope="module")
def packages(clone, tmp_path_factory):
    """The wheel is made from the sdist, so what one lacks, both do."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


def test_the_wheel_holds_the_folder_and_nothing_else(clone, packages):
    committed = run("git", "ls-files", cwd=clone / FOLDER).splitlines()
    with zipfile.ZipFile(packages["wheel"]) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {
        f"executorch_moshi/{name}"
        for name in committed
        if name != "README.md" and not name.startswith("apps/")
    }


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_the_demo_works_once_installed(environment, packages, form):
    pip = (sys.executable, "-m", "pip", "--python", environment.python)
    run(*pip, "install", packages[form])
    assert not environment.can_import("examples")
    printed = environment.run("executorch-moshi", "demo")
    assert printed.splitlines()[0].split() == WORDS
    assert (environment.folder / "demo-output" / "demo.wav").stat().st_size > 48000


def test_the_folder_exports_in_upstreams_package(environment, clone):
    package = environment.site / "executorch"
    installed = package.resolve()
    package.unlink()
    shutil.copytree(installed, package)
    shutil.copytree(clone / FOLDER, package / FOLDER, dirs_exist_ok=True)

    # The edit that docs/upstream.md asks for, and the reason for it.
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
