# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What the operator sees: the log, and /metrics."""

import asyncio
import logging
import time
from typing import Any

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)

from .refusal import REASONS

_log = logging.getLogger(__name__)
_REPEAT_SECONDS = 60
_FRAME_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.16, 0.32, 0.64)
_LAG_BUCKETS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 10, 60)


def log(request: web.Request, reason: str, cause: str) -> None:
    """A line for each refusal and abnormal end, with no text or key of a user's."""
    resource = request.match_info.route.resource  # the path itself is the client's
    route = resource.canonical if resource else "-"
    _line(f"{request.remote} {route} {reason}: {cause}")


def _line(text: str) -> None:
    _log.warning("%s %s", time.strftime("%Y-%m-%d %H:%M:%S"), " ".join(text.split()))


class HttpLog(logging.Logger):
    """For aiohttp, which would quote a malformed request, with any key or prompt in it."""

    def handle(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[0]:
            _line(f"- - invalid_request: not HTTP ({record.exc_info[0].__name__})")


class LoopLog:
    """For asyncio, which would print a traceback for each connection that it cannot take."""

    def __init__(self) -> None:
        self._next: dict[str, float] = {}

    def __call__(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error, now = context.get("exception"), time.monotonic()
        cause = getattr(error, "strerror", None) or type(error).__name__
        if now >= self._next.get(cause, now):
            self._next[cause] = now + _REPEAT_SECONDS
            _line(f"- - connection_error: {cause}")


class Metrics:
    def __init__(self, max_streams: int) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("moshi_max_streams", "Slots in all", registry=registry).set(max_streams)
        self.streams = Gauge(
            "moshi_streams", "Slots in use", ["kind"], registry=registry
        )
        self.started = Counter(
            "moshi_started_streams", "Streams admitted", ["route"], registry=registry
        )
        self.refusals = Counter(
            "moshi_refusals",
            "Requests refused and streams cut short",
            ["reason"],
            registry=registry,
        )
        self.frame = Histogram(
            "moshi_frame_seconds",
            "The model's time for a frame",
            ["model"],
            buckets=_FRAME_BUCKETS,
            registry=registry,
        )
        self.lag = Histogram(
            "moshi_lag_seconds",
            "From a live stream's audio arriving to its last frame being sent",
            buckets=_LAG_BUCKETS,
            registry=registry,
        )
        for kind in ("live", "file"):
            self.streams.labels(kind)
        for reason in REASONS:
            self.refusals.labels(reason)
