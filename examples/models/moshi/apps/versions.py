# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Prints a version for the apps' builds, from the Python that exports the bundles.

A program may not load in an older ExecuTorch than wrote it, so no other file names one.
"""

import argparse
import re
import sys
from importlib.metadata import version


def executorch_release() -> str:
    installed = version("executorch")
    release = installed.partition("+")[0]
    if not re.fullmatch(r"\d+\.\d+\.\d+", release):
        sys.exit(
            f"error: executorch {installed} is not a release, so it has no tag and no "
            "SwiftPM branch; install one, or give Gradle -PexecutorchSource"
        )
    return release


def main() -> None:
    versions = {
        "executorch": executorch_release,
        "executorch-tag": lambda: f"v{executorch_release()}",
        "executorch-branch": lambda: f"swiftpm-{executorch_release()}",
        "moshi": lambda: version("executorch-moshi"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=versions)
    print(versions[parser.parse_args().which]())


if __name__ == "__main__":
    main()
