# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Keeps the export libraries' chatter off the terminal."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def quiet_python() -> Iterator[None]:
    """Drops prints, warnings and log records. EXECUTORCH_MOSHI_VERBOSE=1 keeps them."""
    if os.environ.get("EXECUTORCH_MOSHI_VERBOSE"):
        with redirect_stdout(sys.stderr):
            yield
        return
    root = logging.getLogger()
    handlers, level, disabled = list(root.handlers), root.level, root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        # ExecuTorch configures the root logger as it is imported.
        root.handlers = handlers
        root.setLevel(level)
        logging.disable(disabled)


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Also drops what native libraries write to stderr as they load."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with quiet_python(), open(os.devnull, "wb") as nowhere:
            if not os.environ.get("EXECUTORCH_MOSHI_VERBOSE"):
                os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
