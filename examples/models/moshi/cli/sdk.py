# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `sdk` command."""

import os
import shlex

from ..runtime.native import write_sdk
from .console import say


def main(output_dir: str) -> None:
    write_sdk(output_dir)
    folder = shlex.quote(os.path.abspath(output_dir))
    say(
        f"The SDK is in {output_dir}, and can be moved. To build with it:\n\n"
        f"  export PKG_CONFIG_PATH={folder}/lib/pkgconfig\n"
        "  cc app.c $(pkg-config --cflags --libs moshi)"
    )
