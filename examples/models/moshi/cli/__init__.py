# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The command line: the only layer that knows flags, prints or exits."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..common.errors import MoshiError
from ..common.files import fix_for
from .console import describe, say, say_warnings
from .parser import make_parser
from .signals import ending_signals


def main(argv: Sequence[str] | None = None) -> int:
    # As an exception, so that unfinished outputs are removed.
    for number in ending_signals():
        signal.signal(number, signal.default_int_handler)
    options = vars(make_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # like the runner's, in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        # On demand, so that `run` starts without PyTorch.
        module, _, function = options.pop("command").partition(":")
        command = getattr(import_module(f".{module}", __name__), function or "main")
        with say_warnings():
            command(**options)
        return 0
    except MoshiError as error:
        say(f"error: {describe(error)}")
    except ModuleNotFoundError as error:  # in an install that only runs bundles
        say(
            f"error: this needs {error.name}, which is not installed; "
            "`pip install .` in the project's folder installs all that it needs"
        )
    except ImportError as error:
        crowded = "failed to map segment" in str(error)  # as under `ulimit -v`
        reason = str(error).strip().rpartition("\n")[2]
        say(f"error: {'out of memory: ' * crowded}cannot load a library ({reason})")
    except MemoryError:
        say("error: out of memory; `info` shows how much a bundle needs")
    except BrokenPipeError:
        pass  # the reader has had enough
    except OSError as error:
        say(f"error: {error}{fix_for(error)}")
    except KeyboardInterrupt:
        say("error: interrupted")
        return 130
    try:
        sys.stdout.flush()
    except OSError:  # Python would complain again as it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1
