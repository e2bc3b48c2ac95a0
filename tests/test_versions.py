# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The versions that CMake gives to the runner's sources."""

import importlib.metadata
import re

import tomllib

from .conftest import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_runner_is_given_the_packages_version_and_executorchs(sanitized):
    rules = (sanitized / "build.ninja").read_text()
    assert dict(re.findall(r'-D(MOSHI_\w*VERSION)=\\"(.*?)\\"', rules)) == {
        "MOSHI_VERSION": PROJECT["version"],
        "MOSHI_EXECUTORCH_VERSION": importlib.metadata.version("executorch"),
    }
