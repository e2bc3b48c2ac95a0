# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The embedded clip, and ways to hand it over."""

import pytest
import soundfile

from examples.models.moshi.cli.run import run_file
from examples.models.moshi.common.source import EMBEDDED


@pytest.fixture(scope="module")
def clip():
    return soundfile.read(EMBEDDED / "clip.wav", dtype="float32")[0]


@pytest.fixture
def saved(tmp_path):
    def save(data, name="in.wav"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.fixture
def heard(demo, capsys):
    def run(path):
        run_file(demo, path, temperature=0)
        return capsys.readouterr().out.split()

    return run
