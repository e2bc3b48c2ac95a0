# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The Swift library, the app's controller and the guide's examples, on Linux."""

import os

import pytest

from .support import assert_as_in_python, run


def test_the_library_and_the_controller(swift_check, self_test, unforgiving, tmp_path):
    output = run(*swift_check, self_test, tmp_path, env=unforgiving)
    assert output.endswith(" passed, 0 failed\n")


@pytest.mark.parametrize("during", ["frame", "load", "live"])
def test_exit_waits(during, swift_check, self_test, unforgiving, tmp_path):
    # An exit races with the other threads, so one run could be lucky.
    for _ in range(3):
        assert run(*swift_check, self_test, tmp_path, during, env=unforgiving) == ""


def test_the_memory_version_and_codec_are_pythons(swift_check, self_test, tts):
    assert_as_in_python(run(*swift_check, self_test, tts, "report"), self_test)


def test_the_guides_examples_run(swift_check, self_test, server, tmp_path):
    arguments = ("pull", "guide", server.url, self_test, tmp_path / "model")
    assert (
        run(*swift_check, *arguments, env=os.environ | {"no_proxy": "127.0.0.1"}) == ""
    )
    assert server.counts[server.big] == 1
