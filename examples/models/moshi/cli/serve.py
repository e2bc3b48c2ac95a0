# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `serve` command: bundles behind Kyutai's and OpenAI's routes, and a page."""

import asyncio
import os
import signal
import subprocess
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common import VERSION
from ..common.bundle.manifest import MANIFEST
from ..common.errors import MoshiError
from ..common.source import EMBEDDED
from ..runtime.native import cache_folder, library_path
from ..server.app import serve
from ..server.catalog import Catalog
from ..server.settings import Settings
from .console import as_flag, say
from .signals import ending_signals

_KEY_VARIABLE = "EXECUTORCH_MOSHI_API_KEY"


def main(bundles: Sequence[str], **options: Any) -> None:
    if options["api_key"] is None:
        options["api_key"] = os.environ.get(_KEY_VARIABLE) or None
    settings = Settings(**{k: v for k, v in options.items() if v is not None})
    settings.tls()  # a wrong file does not wait for the models to load
    catalog = Catalog([_found(bundle) for bundle in bundles], settings)

    def listening(address: str) -> None:
        names = ", ".join(f"{each.name} ({each.task})" for each in catalog.all)
        say(f"Serving {names} at {address}\nOpen it in a browser. Ctrl-C stops.")

    signals = [signal.SIGINT, *ending_signals()]
    asyncio.run(serve(catalog, settings, as_flag, listening, signals))


def _found(bundle: str) -> Path:
    """`demo` is exported once, by a child process, so that this one has no PyTorch."""
    if bundle != "demo" or Path(bundle, MANIFEST).exists():
        return Path(bundle)
    library_path()  # a missing compiler shows before the export, not after
    contents = b"".join(path.read_bytes() for path in sorted(EMBEDDED.iterdir()))
    folder = cache_folder() / f"demo-{VERSION}-{zlib.crc32(contents):08x}" / "demo"
    if not (folder / MANIFEST).exists():
        say("Exporting the embedded model, once ...")
        command = [sys.executable, "-m", __name__.rsplit(".", 2)[0], "export"]
        command += ["--model", "demo", "--output-dir", str(folder)]
        with subprocess.Popen(command, start_new_session=True) as child:
            try:
                child.wait()
            except KeyboardInterrupt:
                child.terminate()  # it removes what it had written
                child.wait()
                raise
        if child.returncode:
            raise MoshiError("the embedded model did not export; the cause is above")
    return folder
