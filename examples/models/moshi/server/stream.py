# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""One client's session, and the thread that does all of its work."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ..common.errors import MoshiError, keyword
from ..common.results import Output, Samples
from ..runtime.session import Session
from .catalog import Served
from .metrics import Metrics
from .refusal import Refusal, check_text_length
from .turns import Haste, Turns

T = TypeVar("T")
# A protocol's work, which yields after each frame at the latest.
Steps = Generator[T, None, None]


class Stream:
    """`run` and `close` are for the event loop, and the rest for the steps that it runs."""

    served: Served
    session: Session

    def __init__(
        self, turns: Turns, metrics: Metrics, max_duration: float, live: bool
    ) -> None:
        self.live = live  # somebody hears it as it is made
        self.fault: asyncio.Future[str] = asyncio.Future()  # how the client was slow
        self.samples_heard, self.frames_run, self.frame_ms = 0, 0, 0.0
        self._turns, self._metrics, self._max_duration = turns, metrics, max_duration
        self._thread = ThreadPoolExecutor(1, "moshi-stream")
        self._haste, self._characters = Haste(), 0
        self._steps: Steps[Any] | None = None

    async def run(
        self, steps: Steps[T], deliver: Callable[[T], Awaitable[None]]
    ) -> None:
        """The next step waits for the delivery, so no output piles up."""
        self._steps, loop = steps, asyncio.get_running_loop()
        while True:
            async with self._turns.take(self.live and not self._haste.rushing):
                made = await loop.run_in_executor(self._thread, next, steps, None)
            if made is None:
                return
            if made:
                await deliver(made)

    def close(self) -> "Future[None]":
        """Ends after the step in progress."""
        if hasattr(self, "session"):
            self.session.cancel()
        closed = self._thread.submit(self._free)
        self._thread.shutdown(wait=False)
        return closed

    def _free(self) -> None:
        try:
            if self._steps:
                self._steps.close()
        finally:
            if hasattr(self, "session"):
                self.session.close()

    def open(
        self,
        served: Served,
        voices: Sequence[str] = (),
        prompt: str = "",
        pace: float | None = None,
        **options: Any,
    ) -> None:
        """`options` are Session's, with None for the default."""
        names = (voices or [""]) if served.voices.taken else []
        files = [file for name in names for file in served.voices.find(name)]
        self.served = served
        self.session = served.model.session(
            **{name: value for name, value in options.items() if value is not None}
        )
        if files:
            try:
                self.session.set_voice(*files)
            except MoshiError as error:
                message = str(error)
                for file in files:  # where the folder is, is the operator's business
                    message = message.replace(str(file), file.name)
                raise Refusal(message, param="voice") from error
        if prompt:
            self.session.set_prompt(prompt)
        if pace:
            self.session.set_pace(pace)

    def hear(self, pcm: Samples) -> None:
        self.samples_heard += len(pcm)
        self.check_duration(self.samples_heard / self.served.sample_rate)
        self.session.push(pcm)

    def say(self, text: str) -> None:
        self._characters += len(text)
        check_text_length(self._characters)
        self.session.push_text(f"{text} ")

    def frames(self) -> Iterator[Output]:
        """`Session.pull`, timed and bounded."""
        histogram = self._metrics.frame.labels(self.served.name)
        start = time.perf_counter()
        for output in self.session.pull():
            took = time.perf_counter() - start
            if output.frames:  # and not a voice, a prompt or the model's delay
                histogram.observe(took)
                self.frames_run, self.frame_ms = self.frames_run + 1, 1000 * took
                self._haste.add(self.served.frame_seconds)
            yield output
            start = time.perf_counter()
            if self.served.task == "synthesis":
                self.check_duration(self.frames_run * self.served.frame_seconds)

    def check_duration(self, seconds: float) -> None:
        if seconds > self._max_duration:
            raise Refusal(
                f"the audio is longer than {self._max_duration:g} seconds, the server's "
                f"{keyword('max_duration')}; send it in parts",
                "too_large",
            )
