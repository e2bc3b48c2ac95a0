# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Text to speak, however it was saved."""

import io
import json
import os
import sys
import unicodedata

import pytest

from examples.models.moshi import MoshiError
from examples.models.moshi.cli.run import run_file

from ..conftest import assert_clean_failure, cli, runner

TEXT = "He'd a “café”\n🙂 bad egg\n"


@pytest.fixture
def spoken(family, monkeypatch, tmp_path):
    def speak(data):
        stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)))
        monkeypatch.setattr(sys, "stdin", stdin)
        run_file(family.tts.bundle, json_path=tmp_path / "out.json", turns=["-"])
        return json.loads((tmp_path / "out.json").read_text())

    return speak


def test_text_is_spoken_the_same_however_it_was_saved(spoken):
    plain, windows = spoken(TEXT.encode()), TEXT.replace("\n", "\r\n")
    assert plain["text"].split() == TEXT.split()
    for data in (
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        windows.encode("utf-16-be"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("'", "’").replace(" ", "\u00a0").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ):
        assert spoken(data)["frames"] == plain["frames"]
    assert spoken(TEXT.replace("é", "e").encode())["frames"] != plain["frames"]
    with pytest.raises(MoshiError, match="save it as UTF-8"):
        spoken("café".encode("cp1252"))


def test_the_text_printed_is_utf_8_in_any_locale(family):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = cli("run", family.tts.bundle, "--text", "café", env=ascii_only)
    assert result.stdout == "café\n".encode(), result.stderr


@pytest.mark.parametrize(
    "data",
    [
        *("café".encode(encoding) for encoding in ("utf-16", "utf-16-be", "cp1252")),
        b"a\xe2\x80bad",  # two thirds of a wide space
    ],
)
def test_the_runner_refuses_text_that_is_not_utf_8(family, data):
    command = ("--model_path", family.tts.bundle, "--text", "-")
    result = runner(*command, stdin=data)
    assert_clean_failure(result, "as UTF-8")
