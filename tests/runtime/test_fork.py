# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A child of fork(), as a pre-forking server makes, can use, close and exit."""

import sys

import pytest

from ..conftest import call

pytestmark = pytest.mark.usefixtures("all_cores")

_START = """
import itertools, mmap, os, signal, sys, threading, time, warnings
import numpy as np
from examples.models.moshi import *
warnings.filterwarnings("ignore", ".*fork")
bundle, clip = sys.argv[1], np.sin(np.arange(9600, dtype=np.float32) / 9)
model = Model(bundle, threads=2)
session = model.session(max_tail=0.2)
expected = session.run(clip).frames

def in_child(work):
    if os.fork() == 0:
        signal.alarm(60)  # a hang must not outlive the test
        work()
        sys.exit()
    assert os.wait()[1] == 0

def works(session):
    assert session.run(clip).frames == expected

def refused(words, function, *arguments):
    try:
        function(*arguments)
    except MoshiError as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)

def reopen():
    session.close(), model.close()
    works(Session(bundle, threads=3, max_tail=0.2))
"""
CASES = {
    "exits": "in_child(lambda: None)",
    "closes and opens another": "in_child(reopen)",
    "streams on threads of its own": """
def stream():
    works(session), works(model.session(max_tail=0.2))
    assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) > 1
    in_child(lambda: works(session))
in_child(stream)
""",
    "is forked during another thread's frame": """
busy, torn = model.session(), mmap.mmap(-1, 1)
def run():
    refused("closed", lambda: all(busy.stream(itertools.repeat(clip))))
def beside():
    works(session)
    try:
        busy.reset()
    except MoshiError as error:
        assert "another thread was using" in str(error), error
        torn[0] = 1
threading.Thread(target=run, daemon=True).start()
while not busy.stats().frames:
    time.sleep(0.01)
while not torn[0]:
    in_child(beside)
busy.close()
""",
    "inherits a live session": """
live = Live(model.session())
live.write(clip)
def use():
    refused("forked", live.stats), refused("forked", list, live.events())
    assert live.write(clip) == len(live.read(480)) == 0
    live.stop()
in_child(use), in_child(lambda: None)
while not live.stats().frames:
    time.sleep(0.01)
""",
}


def check(script, bundle):
    script = f"{_START}{script}\nworks(session)"
    result = call(sys.executable, "-c", script, bundle, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("case", CASES)
def test_a_child_that(moshi_bundle, case):
    check(CASES[case], moshi_bundle)


def test_a_child_must_open_its_own_model_on_xnnpack(stored):
    script = """
def use():
    refused("open the model in each child", session.run, clip)
    works(Session(bundle, max_tail=0.2))
in_child(use), in_child(reopen), in_child(lambda: None)
"""
    check(script, stored / "demo")
