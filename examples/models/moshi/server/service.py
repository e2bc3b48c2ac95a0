# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What the routes share: the bundles, the places, and how a failure is reported."""

import asyncio
import logging
import os
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from aiohttp import web

from ..common.errors import MoshiError, keyword
from .catalog import Catalog
from .metrics import Metrics
from .refusal import Refusal
from .settings import Settings
from .stream import Stream
from .turns import Turns, first

_MOST_THREADS = 8  # that the runner gives a frame by default


class Service:
    """`spell` writes an option's name for a message, as in `MoshiError.worded`."""

    def __init__(
        self, catalog: Catalog, settings: Settings, spell: Callable[[str, str], str]
    ) -> None:
        self.catalog, self.settings, self._spell = catalog, settings, spell
        self.metrics = Metrics(settings.max_streams)
        self.stopping = asyncio.Event()
        self.requests: set[asyncio.Task[Any]] = set()
        self.places = {"live": 0, "file": 0}  # in use
        cores = os.cpu_count() or 1
        self._turns = Turns(max(1, cores // (settings.threads or _MOST_THREADS)))

    @asynccontextmanager
    async def place(self, route: str, kind: str) -> AsyncIterator[Stream]:
        """A stream, whose place is free again once its session is."""
        most = self.settings.max_streams
        if sum(self.places.values()) >= most:
            raise Refusal(
                f"the server is busy: all {most} of its places "
                f"({keyword('max_streams')}) are taken; try again shortly",
                "busy",
            )
        if kind == "file" and self.places[kind] >= max(1, most - 1):
            raise Refusal(
                "the server is busy: its last place is kept for a live stream; "
                "try again shortly",
                "busy",
            )
        stream = Stream(
            self._turns, self.metrics, self.settings.max_duration, kind == "live"
        )
        self.metrics.started.labels(route).inc()
        self._count(kind, 1)
        try:
            yield stream
        finally:
            closed = asyncio.wrap_future(stream.close())
            closed.add_done_callback(lambda _: self._count(kind, -1))
            await asyncio.shield(closed)

    def _count(self, kind: str, change: int) -> None:
        self.places[kind] += change
        self.metrics.streams.labels(kind).set(self.places[kind])

    async def watch(self, stream: Stream, *work: Awaitable[None]) -> None:
        """Until any of `work` ends, the client is too slow, or the server stops."""
        await first(*work, self._overdue(stream), self._stopped())

    async def _overdue(self, stream: Stream) -> None:
        raise Refusal(
            f"the client {await stream.fault} for {self.settings.idle_timeout:g} "
            f"seconds, the server's {keyword('idle_timeout')}",
            "timeout",
        )

    async def _stopped(self) -> None:
        await self.stopping.wait()
        raise Refusal("the server is shutting down", "shutting_down")

    @contextmanager
    def in_time(self, stream: Stream, fault: str, spent: float = 0) -> Iterator[None]:
        """Gives a wait on the client what is left of `idle_timeout`, inside `watch`."""

        def expire() -> None:
            if not stream.fault.done():
                stream.fault.set_result(fault)

        left = self.settings.idle_timeout - spent
        timer = asyncio.get_running_loop().call_later(left, expire)
        try:
            yield
        finally:
            timer.cancel()

    def refuse(self, error: Exception) -> Refusal:
        """Counts a failure, and words it for the client."""
        if isinstance(error, Refusal):
            refusal = Refusal(error.worded(self._spell), error.reason, error.param)
        elif isinstance(error, MoshiError):
            refusal = Refusal(error.worded(lambda name, _: name))
        elif isinstance(error, MemoryError):
            refusal = Refusal("the server is out of memory; try again later", "busy")
        else:
            # Without its message, which may hold a user's text.
            where = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger(__name__).error("%s%s", where, type(error).__name__)
            refusal = Refusal("the server failed; its log says where", "internal_error")
        self.metrics.refusals.labels(refusal.reason).inc()
        return refusal


SERVICE = web.AppKey("service", Service)
