# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The guides' Python steps, and the ExecuTorch that the phones' builds ask for."""

import importlib.metadata
import os
import re
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import cmake
import pytest
from packaging.requirements import Requirement

from examples.models.moshi.common.source import EMBEDDED

from .support import APPS, JNI, ROOT, attempt, run


def required(texts, found):
    """Adds the distributions that pip installs for these requirements."""
    for text, extras in texts:
        wanted = Requirement(text)
        if wanted.marker and not any(
            wanted.marker.evaluate({"extra": extra}) for extra in ["", *extras]
        ):
            continue
        distribution = importlib.metadata.distribution(wanted.name)
        key = (distribution.name, *sorted(wanted.extras))
        if key not in found:
            found[key] = distribution
            required([(t, wanted.extras) for t in distribution.requires or []], found)
    return found


@pytest.fixture(scope="module")
def product_python(tmp_path_factory):
    """An environment with links to just what `make demo` installs, which is gigabytes."""
    folder = tmp_path_factory.mktemp("product")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = [(text, []) for text in [*project["dependencies"], "pip"]]
    distributions = [
        *required(names, {}).values(),
        *importlib.metadata.distributions(
            name=project["name"], path=[sysconfig.get_path("purelib")]
        ),
    ]
    for distribution in distributions:
        for top in {file.parts[0] for file in distribution.files} - {".."}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    return folder / "bin/python"


def test_that_environment_lacks_the_dev_extra(product_python):
    for name in ("soundfile", "transformers", "moshi", "pytest"):
        result = attempt(product_python, "-c", f"import {name}", cwd=ROOT)
        assert f"No module named '{name}'" in result.stdout


def test_the_guides_python_steps_need_only_what_make_demo_installs(
    product_python, native_build, classes, tmp_path
):
    # The guides' export is of a real checkpoint; prepare.py's takes the same path.
    run(
        product_python,
        "-m",
        "examples.models.moshi.apps.prepare",
        tmp_path / "self-test",
        cwd=ROOT,
    )
    assert (tmp_path / "self-test/clip.txt").read_text() == (
        EMBEDDED / "clip.txt"
    ).read_text()
    case = "LibraryCases.theSelfTestTellsRightFromWrong"
    run(
        *("java", "-cp", classes, f"-Djava.library.path={native_build}"),
        *("executorch.moshi.demo.Check", case, tmp_path / "self-test", tmp_path),
    )
    scripts = [*APPS.glob("*/*.sh"), APPS / "ios/core/CMakeLists.txt"]
    text = "".join(path.read_text() for path in scripts)
    lines = {line for _, line in re.findall(r"""-c\s+(['"])(import .*?)\1""", text)}
    assert len(lines) >= 3
    for line in lines:
        assert run(product_python, "-c", line).strip()
    for which in ("executorch-tag", "executorch-branch", "moshi"):
        assert re.search(r"\d\.\d", run(product_python, APPS / "versions.py", which))


def with_wheel(version, folder):
    """An environment in which that version of ExecuTorch seems to be installed."""
    metadata = folder / f"wheel/executorch-{version}.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Name: executorch\nVersion: {version}\n")
    return os.environ | {"PYTHONPATH": str(folder / "wheel")}


@pytest.mark.parametrize(
    ("version", "branch"),
    [
        ("1.6.0+cpu", "swiftpm-1.6.0\n"),
        ("1.7.0.dev20261201", "is not a release"),
    ],
)
def test_ios_gets_the_executorch_that_exports(version, branch, tmp_path):
    command = (sys.executable, APPS / "versions.py", "executorch-branch")
    assert branch in attempt(*command, env=with_wheel(version, tmp_path)).stdout


# Its clone is a project that prints how it is configured.
GIT = """#!/bin/sh
echo "git $*"
for folder; do :; done
[ "$1" = clone ] && mkdir -p "$folder" &&
  echo 'message("Vulkan is ${EXECUTORCH_BUILD_VULKAN}")' >"$folder/CMakeLists.txt"
exit 0
"""


@pytest.mark.parametrize(
    ("options", "tag", "vulkan"),
    [
        ([], "v1.6.0", "OFF"),
        (["-DMOSHI_VULKAN=ON", "-DMOSHI_EXECUTORCH_TAG=v9"], "v9", "ON"),
    ],
)
def test_android_gets_the_executorch_that_exports(options, tag, vulkan, tmp_path):
    (tmp_path / "git").write_text(GIT)
    (tmp_path / "git").chmod(0o755)
    (tmp_path / "versions.py").symlink_to(APPS / "versions.py")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(p NONE)\n"
        f'include("{JNI}/executorch.cmake")\n'
    )
    output = run(
        *(f"{cmake.CMAKE_BIN_DIR}/cmake", "-S", tmp_path, "-B", tmp_path / "build"),
        *(f"-D_apps={tmp_path}", f"-DMOSHI_GIT={tmp_path}/git", *options),
        f"-DPYTHON_EXECUTABLE={sys.executable}",
        env=with_wheel("1.6.0+cpu", tmp_path),
    )
    assert f"--branch {tag} " in output and f"Vulkan is {vulkan}" in output
    assert ("backends/vulkan/third-party" in output) == (vulkan == "ON")
