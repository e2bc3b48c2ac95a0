# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A progress bar for an input file, which shares the terminal with the text."""

import io
import math
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, TypeVar

from tqdm import tqdm

from ..common.audio.reading import Audio

T = TypeVar("T")
_BAR = "{percentage:3.0f}%|{bar}| {n:.0f} of {total:.0f} s, {remaining} left"
_COUNT = "{n:.0f} s"


@contextmanager
def with_progress(audio: Audio, made: Iterable[T]) -> Iterator[Iterator[T]]:
    """Gives what is `made` of `audio`. If stderr is a terminal, a bar follows it there."""
    if not sys.stderr.isatty():
        yield iter(made)
        return
    terminal, total = sys.stderr, audio.seconds or None
    with ExitStack() as stack:
        text = stack.enter_context(_TextAboveBar(terminal))
        layout = _BAR if total else _COUNT
        bar = tqdm(total=total, bar_format=layout, file=terminal, leave=False)
        stack.enter_context(bar)
        stack.enter_context(redirect_stderr(text))
        if sys.stdout.isatty():
            stack.enter_context(redirect_stdout(text))

        def followed() -> Iterator[T]:
            for each in made:
                yield each
                bar.update(min(audio.timeline.now, total or math.inf) - bar.n)
            stack.close()

        yield followed()


class _TextAboveBar(io.StringIO):
    """Shows the unfinished line as a bar of its own, until it is full."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self._terminal, self._pending = terminal, ""
        self._line = tqdm(bar_format="{desc}", file=terminal, leave=False)
        self._above = True

    def write(self, text: str) -> int:
        if not self._above:
            return self._terminal.write(text)
        *lines, rest = (self._pending + text).split("\n")
        if len(rest) >= shutil.get_terminal_size().columns - 1:
            full, _, rest = rest.rpartition(" ") if " " in rest else (rest, "", "")
            lines.append(full)
        self._pending = rest
        self._line.set_description_str(rest, refresh=bool(text))
        for line in lines:
            tqdm.write(line, self._terminal)
        return len(text)

    def flush(self) -> None:
        self._terminal.flush()

    def close(self) -> None:
        """Takes the bar away. What is written later goes straight through."""
        if self._above:
            self._above = False
            self._line.close()
            self.write(self._pending)
