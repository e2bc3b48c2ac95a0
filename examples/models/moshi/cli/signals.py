# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The signals that end a command, and the Ctrl-C that ends only a live input."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


def ending_signals() -> list[signal.Signals]:
    """Besides Ctrl-C. Under nohup, SIGHUP stays ignored."""
    hangup = getattr(signal, "SIGHUP", signal.SIGTERM)
    ignored = signal.getsignal(hangup) is signal.SIG_IGN
    return [signal.SIGTERM] if ignored else [signal.SIGTERM, hangup]


@contextmanager
def handled(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    def call(number: int, _: Any) -> None:
        handler(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, call))
        yield


@contextmanager
def first_ctrl_c(action: Callable[[], None]) -> Iterator[list[int]]:
    """A second one interrupts as usual. Gives the list of those that have come."""
    caught: list[int] = []

    def once(number: int) -> None:
        if caught:
            raise KeyboardInterrupt
        caught.append(number)
        action()

    with handled([signal.SIGINT], once):
        yield caught
