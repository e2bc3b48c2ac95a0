# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Child processes that are watched, stopped or short of disk."""

import resource
import signal
import subprocess
import time
from contextlib import contextmanager

from ..conftest import ROOT


def small_disk():
    """A write fails once a file has 20 kB, as it would on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@contextmanager
def started(*command, **options):
    process = subprocess.Popen(
        [str(part) for part in command],
        cwd=ROOT,
        text=True,
        # A shell masks Ctrl-C for a job in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
