# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Finds Qualcomm's SDK, without importing anything that would download it."""

import os
import platform
from pathlib import Path

from ..common.errors import MoshiError, keyword


def sdk_environment() -> dict[str, str]:
    """What an export worker needs in order to load the SDK."""
    chosen = keyword("backend", "qnn")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise MoshiError(f"{chosen} exports only on x86-64 Linux")
    root = os.environ.get("QNN_SDK_ROOT")
    libraries = Path(root or "", "lib", "x86_64-linux-clang").absolute()
    if not root or not (libraries / "libQnnHtp.so").is_file():
        found = (
            f"{libraries} has no libQnnHtp.so" if root else "QNN_SDK_ROOT is not set"
        )
        raise MoshiError(
            f"{chosen} needs Qualcomm's AI Runtime SDK (QNN), and {found}; "
            "install it from Qualcomm's Software Center, and point QNN_SDK_ROOT at it"
        )
    paths = [str(libraries), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}
