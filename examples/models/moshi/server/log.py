# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The log: a line for each refusal and abnormal end, with no text or key of a user's."""

import asyncio
import logging
import time
from typing import Any

from aiohttp import web

_log = logging.getLogger(__name__)
_REPEAT_SECONDS = 60


def note(request: web.Request, reason: str, cause: str) -> None:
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
