# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Refuses a Python or a Mac for which constraints.txt has no wheels, before pip does.

The Makefile runs it with its goal, on a Python that may be as old as 3.6.
"""

import os
import platform
import sys

goal = sys.argv[1]
version = tuple(sys.version_info[:3])
# ExecuTorch's wheels end at 3.14, and rustymimi's at 3.13. networkx refuses 3.14.1.
newest, but = (14, " (not 3.14.1)") if goal == "demo" else (13, "")

if not (3, 11) <= version[:2] <= (3, newest) or version == (3, 14, 1):
    clean = "clean " if os.path.isdir(".venv") else ""
    sys.exit(
        f"error: `make {goal}` needs Python 3.11 to 3.{newest}{but}, and this is "
        f"{'.'.join(map(str, version))}; name one: make {clean}{goal} PYTHON=python3.13"
    )

release, _, processor = platform.mac_ver()
# A Python built with an old SDK sees every macOS since 11 as 10.16.
old = release and release != "10.16" and int(release.split(".")[0]) < 14
if old or release and processor != "arm64":
    sys.exit(
        "error: ExecuTorch's wheels need macOS 14 or newer and an arm64 Python, "
        f"and this is macOS {release} with one for {processor}"
    )
