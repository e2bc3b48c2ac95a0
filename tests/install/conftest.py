# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

import shutil
import sys

import pytest

from .support import ROOT, Environment, run


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """What is committed, and nothing that lies about."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder)
    return folder


@pytest.fixture(scope="session")
def packages(clone, tmp_path_factory):
    """The wheel is made from the sdist, so what one lacks, both do."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


@pytest.fixture(scope="session")
def installed(packages, tmp_path_factory):
    """What the installed wheel made. It and its cache are gone, and the SDK has moved."""
    parent, kept = (tmp_path_factory.mktemp(name) for name in ("installed", "kept"))
    environment = Environment(parent)
    environment.install(packages["wheel"])
    assert not environment.can_import("examples")
    printed = environment.run("executorch-moshi", "demo")
    (kept / "printed.txt").write_text(printed)
    environment.variables["CXX"] = "false"  # so it cannot build again
    environment.run("executorch-moshi", "sdk", "--output-dir", "moshi sdk")
    (environment.folder / "demo-output").rename(kept / "bundle")
    (environment.folder / "moshi sdk").rename(kept / "sdk")
    shutil.rmtree(parent)
    return kept
