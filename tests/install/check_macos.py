# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What a Mac's loader would read in the build and the SDK that .ci/macos made."""

import re
from pathlib import Path

import pytest

from .support import ROOT, run

OUT = ROOT / "build" / "macos"
SDK = OUT / "sdk"
OURS = [SDK / "lib/libmoshi.dylib", SDK / "bin/moshi_runner"]


def commands(path, kind, field):
    listed = run("llvm-objdump", "--macho", "--private-headers", path)
    return re.findall(rf"cmd {kind}\n(?:.*\n)*? +{field} (\S+)", listed)


def loaded(path):
    """The libraries that it needs besides the system's, found by its own rpaths."""
    folders = [
        Path(folder.replace("@loader_path", str(path.parent)))
        for folder in commands(path, "LC_RPATH", "path")
    ]
    for name in commands(path, "LC_LOAD_DYLIB", "name"):
        if not name.startswith(("/usr/lib/", "/System/")):
            assert name.startswith("@rpath/")
            places = [folder / name.removeprefix("@rpath/") for folder in folders]
            library = next(filter(Path.is_file, places), None)
            assert library, f"{path} does not find {name}"
            yield library.resolve()
            yield from loaded(library)


def test_the_sdk_loads_its_own_libraries_and_each_back_end():
    assert set(loaded(SDK / "bin/moshi_runner")) == set(
        SDK.resolve().glob("lib/*.dylib")
    )
    # Nothing calls these: they register themselves as they load.
    needed = commands(OURS[0], "LC_LOAD_DYLIB", "name")
    for name in ("kernels_optimized", "backend_xnnpack", "backend_coreml"):
        assert f"@rpath/libexecutorch_{name}.dylib" in needed


def test_the_build_folder_finds_the_wheels_libraries():
    names = {path.name for path in loaded(OUT / "runner/moshi_runner")}
    assert names == {path.name for path in SDK.glob("lib/*.dylib")}


def test_the_sdk_names_no_path_outside_itself():
    # Recent versions of macOS also refuse an rpath that is given twice.
    assert [commands(path, "LC_RPATH", "path") for path in OURS] == [
        ["@loader_path"],
        ["@loader_path/../lib"],
    ]
    assert commands(OURS[0], "LC_ID_DYLIB", "name") == ["@rpath/libmoshi.dylib"]


@pytest.mark.parametrize("path", OURS, ids=lambda path: path.name)
def test_the_deployment_target_is_the_wheels(path):
    wheels = commands(SDK / "lib/libexecutorch.dylib", "LC_BUILD_VERSION", "minos")
    assert commands(path, "LC_BUILD_VERSION", "minos") == wheels == ["14.0"]


@pytest.mark.parametrize("path", OURS, ids=lambda path: path.name)
def test_only_the_standard_librarys_symbols_are_left_to_find(path):
    listed = run("llvm-nm", "-m", "--undefined-only", path)
    assert "(from libSystem)" in listed
    assert f"(from {'libexecutorch' if path.suffix else 'libmoshi'})" in listed
    left = [line.split()[-1] for line in listed.splitlines() if "(from " not in line]
    # Mangled: what is in std, new and delete, and what exceptions and statics need.
    standard = (
        r"__Z(T[IVST])?N?K?(St|10__cxxabiv1)|__Z(n[wa]|d[la])|___(cxa_|gxx_|dynamic)"
    )
    assert left and not [name for name in left if not re.match(standard, name)]
