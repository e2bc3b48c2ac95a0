# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The docs' C example, built on an SDK that has moved and outlived its environment."""

import os
import re
import shutil
import sys
from pathlib import Path

import cmake
import pytest

from examples.models.moshi import load_audio
from examples.models.moshi.runtime import native
from examples.models.moshi.runtime.sdk import LISTING, VARIABLE

from .support import CLIP, PROJECT, ROOT, WORDS, run

CMAKE = Path(cmake.CMAKE_BIN_DIR) / "cmake"
BARE = {"PATH": os.defpath}


def block(page, language, word=""):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    return next(code for code in blocks if word in code)


@pytest.fixture(scope="module")
def build():
    """The one that `make lint` has made already."""
    folder = ROOT / "build" / "release"
    native.build_project(native.SOURCE, folder, ["-DMOSHI_WERROR=ON"])
    return folder


@pytest.fixture(scope="module", params=["the verb", "cmake --install"])
def sdk(request, installed, tmp_path_factory):
    if request.param == "the verb":
        return installed / "sdk"
    folder = tmp_path_factory.mktemp("by-hand")
    build = request.getfixturevalue("build")
    run(CMAKE, "--install", build, "--prefix", "first", cwd=folder)
    return (folder / "first").rename(folder / "second")


@pytest.fixture
def app(sdk, tmp_path):
    """The folder that the docs' commands are run in."""
    shutil.copytree(sdk, tmp_path / "moshi-sdk", symlinks=True)
    (tmp_path / "app.c").write_text(block("library.md", "c", "moshi_pull"))
    (tmp_path / "clip.f32").write_bytes(load_audio(CLIP, 24000).tobytes())
    return tmp_path


def translate(program, app, installed):
    with (app / "clip.f32").open("rb") as clip:
        return run(program, installed / "bundle", stdin=clip, env=BARE, cwd="/").split()


def test_the_c_example_builds_with_pkg_config(app, installed):
    run("sh", "-ec", block("library.md", "sh", "pkg-config"), cwd=app, env=BARE)
    assert translate(app / "app", app, installed) == WORDS
    package = app / "moshi-sdk/lib/pkgconfig/moshi.pc"
    assert run("pkg-config", "--modversion", package).strip() == PROJECT["version"]


def test_the_c_example_builds_with_find_package(app, installed):
    (app / "CMakeLists.txt").write_text(block("library.md", "cmake"))
    path = {"PATH": f"{CMAKE.parent}:{os.defpath}"}
    run("sh", "-ec", block("library.md", "sh", "CMAKE_PREFIX_PATH"), cwd=app, env=path)
    assert translate(app / "build" / "app", app, installed) == WORDS


def test_the_runner_translates_the_clip(sdk, installed):
    flags = ("--model_path", installed / "bundle", "--audio_path", CLIP)
    assert run(sdk / "bin/moshi_runner", *flags, env=BARE).split() == WORDS


def test_it_needs_only_itself_and_the_compilers_libraries(sdk):
    """ExecuTorch's wheel is still on this machine, so running proves too little."""
    system = r"lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so.*|ld-linux.*"
    for path in [*sdk.glob("bin/*"), *sdk.glob("lib/*.so")]:
        dynamic = run("readelf", "--dynamic", path, env=BARE)
        (search,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)
        assert all(part.startswith("$ORIGIN") for part in search.split(":")), search
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic):
            assert re.fullmatch(system, name) or (sdk / "lib" / name).is_file(), name
    assert not [path for path in sdk.rglob("*") if path.is_symlink()]
    assert (sdk / "share/licenses/executorch/LICENSE").is_file()
    run("sha256sum", "--check", LISTING, cwd=sdk)


def test_each_way_writes_the_same_files(sdk, build, tmp_path):
    """This third way is the verb's, when it is pointed at a build folder."""
    command = (sys.executable, "-m", "examples.models.moshi", "sdk")
    named = os.environ | {VARIABLE: str(build)}
    run(*command, "--output-dir", tmp_path, cwd=ROOT, env=named)

    def contents(folder):  # what is compiled names the source's folder
        varying = ("libmoshi.so", "moshi_runner", LISTING.name)
        return {
            path.relative_to(folder): path.name in varying or path.read_bytes()
            for path in filter(Path.is_file, folder.rglob("*"))
        }

    assert len(contents(sdk)) > 10 and contents(tmp_path) == contents(sdk)
