# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The life of an HTTP request that runs a model, with errors in OpenAI's shape."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..common.errors import keyword
from .refusal import Refusal
from .service import SERVICE
from .settings import GOODBYE_SECONDS, UPLOAD_TIMEOUTS
from .stream import Steps, Stream
from .turns import first

EVENTS = "text/event-stream"


def error_body(refusal: Refusal) -> dict[str, Any]:
    return {
        "error": {
            "message": str(refusal),
            "type": "server_error"
            if refusal.status >= 500
            else "invalid_request_error",
            "param": refusal.param,
            "code": refusal.reason,
        }
    }


def event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


class Job:
    def __init__(self, request: web.Request, stream: Stream) -> None:
        self.request, self.stream, self.service = request, stream, request.app[SERVICE]
        self.response = web.StreamResponse()

    async def read(self, body: Awaitable[Any], form: str, too_large: str) -> Any:
        seconds = UPLOAD_TIMEOUTS * self.service.settings.idle_timeout
        try:
            return await first(body, timeout=seconds)
        except asyncio.TimeoutError:
            raise Refusal(
                f"the request took over {seconds:g} seconds to arrive, which is "
                f"{UPLOAD_TIMEOUTS} times the server's {keyword('idle_timeout')}",
                "timeout",
            ) from None
        except web.HTTPRequestEntityTooLarge:
            raise Refusal(too_large, "too_large") from None
        except (
            ValueError,
            LookupError,
            AssertionError,
            RuntimeError,
            HttpProcessingError,
            web.HTTPClientError,
            web.RequestPayloadError,
        ):
            raise Refusal(f"the request's body must be {form}") from None

    async def reply(self, content_type: str, steps: Steps[bytes]) -> None:
        """The headers go with the first bytes, so a failure until then has its status."""
        self.response.headers["Content-Type"] = content_type
        await self.stream.run(steps, self._write)

    async def _write(self, data: bytes) -> None:
        await self.response.prepare(self.request)
        with self.service.in_time(self.stream, "read nothing"):
            await self.response.write(data)


async def run_job(
    work: Callable[[Job], Awaitable[None]], request: web.Request
) -> web.StreamResponse:
    service = request.app[SERVICE]
    # The place comes before the upload, so that uploads are bounded too.
    async with service.place(request.path, "file") as stream:
        job = Job(request, stream)
        try:
            await service.watch(stream, work(job))
        except ConnectionError:
            pass
        except Exception as error:
            if not job.response.prepared:
                raise
            refusal = service.refuse(error)
            if job.response.content_type == EVENTS and refusal.reason != "timeout":
                last = event("error", **error_body(refusal))
                with suppress(ConnectionError, asyncio.TimeoutError):
                    await first(job.response.write_eof(last), timeout=GOODBYE_SECONDS)
            elif request.transport:  # so that the part is not taken for the whole
                request.transport.abort()
    return job.response
