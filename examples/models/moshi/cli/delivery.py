# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `pull` and `sdk` commands, which bring an app its bundle and its library."""

import os
import shlex

from tqdm import tqdm

from ..common.bundle.download import download
from ..runtime.native import write_sdk
from .console import say


def pull(source: str, output_dir: str, revision: str | None, timeout: float) -> None:
    # With `disable` None, only a terminal gets a bar.
    with tqdm(unit="B", unit_scale=True, leave=False, disable=None) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        def waiting(cause: str, seconds: float) -> None:
            if seconds >= 1:
                bar.clear()
                say(f"{cause}; trying again in {seconds:.0f} s. Ctrl-C stops it.")

        is_new = download(source, output_dir, revision, timeout, show, waiting)
    say(f"Wrote {output_dir}." if is_new else f"{output_dir} is up to date.")


def sdk(output_dir: str) -> None:
    write_sdk(output_dir)
    folder = shlex.quote(os.path.abspath(output_dir))
    say(
        f"The SDK is in {output_dir}, and can be moved. To build with it:\n\n"
        f"  export PKG_CONFIG_PATH={folder}/lib/pkgconfig\n"
        "  cc app.c $(pkg-config --cflags --libs moshi)"
    )
