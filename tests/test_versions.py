# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The versions that the runner is told of, and the Pythons that the project takes."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.specifiers import SpecifierSet

from .conftest import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_runner_is_given_the_packages_version_and_executorchs(sanitized):
    rules = (sanitized / "build.ninja").read_text()
    assert dict(re.findall(r'-D(MOSHI_\w*VERSION)=\\"(.*?)\\"', rules)) == {
        "MOSHI_VERSION": PROJECT["version"],
        "MOSHI_EXECUTORCH_VERSION": importlib.metadata.version("executorch"),
    }


def test_pip_takes_no_python_that_executorch_refuses():
    ours = SpecifierSet(PROJECT["requires-python"])
    theirs = SpecifierSet(importlib.metadata.metadata("executorch")["Requires-Python"])
    taken = list(ours.filter(f"3.{minor}" for minor in range(30)))
    assert "3.11" in taken and taken == list(theirs.filter(taken))


LINUX = ("", "", "")


@pytest.mark.parametrize(
    ("goal", "version", "mac", "words"),
    [
        ("demo", (3, 9, 6), LINUX, "3.11 to 3.14 (not 3.14.1), and this is 3.9.6"),
        ("demo", (3, 15, 0), LINUX, "make demo PYTHON=python3.13"),
        ("demo", (3, 14, 1), LINUX, "this is 3.14.1"),
        ("demo", (3, 14, 2), LINUX, None),
        ("test", (3, 14, 2), LINUX, "needs Python 3.11 to 3.13,"),
        ("test", (3, 13, 0), LINUX, None),
        ("demo", (3, 11, 0), ("13.6", "", "arm64"), "macOS 14 or newer"),
        ("demo", (3, 11, 0), ("15.1", "", "x86_64"), "an arm64 Python"),
        ("demo", (3, 11, 0), ("14.0", "", "arm64"), None),
    ],
)
def test_make_refuses_before_it_installs(tmp_path, goal, version, mac, words):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "python.py").write_text(f"""
import platform, runpy, sys
del sys.argv[0]
if sys.argv[0] == "-m":
    sys.exit("it got as far as " + sys.argv[1])
sys.version_info, platform.mac_ver = {version}, lambda: {mac}
runpy.run_path(sys.argv[0])
""")
    command = ["make", goal, f"PYTHON='{sys.executable}' python.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert (words or "as far as venv") in said
    assert ("as far as" in said) != bool(words)
