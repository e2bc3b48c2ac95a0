# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
APPS = ROOT / "examples/models/moshi/apps"
JNI = APPS / "android/moshi/src/main/cpp"
BUILD = ROOT / "build/apps"


def attempt(*command, **options):
    """The output and the errors come together, in `stdout`."""
    return subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=600,
        **options,
    )


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout
