# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The life of an HTTP request that runs a model, with errors in OpenAI's shape."""

import asyncio
import json
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError
from multidict import MultiDict

from ..common.errors import keyword
from . import log
from .refusal import Refusal
from .service import SERVICE
from .settings import GOODBYE_SECONDS, MAX_MESSAGE_BYTES, UPLOAD_TIMEOUTS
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
    def __init__(self, request: web.Request, stream: Stream, files: ExitStack) -> None:
        self.request, self.stream, self.service = request, stream, request.app[SERVICE]
        self.response, self.files = web.StreamResponse(), files

    async def form(self) -> tuple[MultiDict[str], IO[bytes]]:
        """A form's fields, and its part `file`, whether or not that has a file name."""
        return await self.read(self._form(), "multipart/form-data")

    async def _form(self) -> tuple[MultiDict[str], IO[bytes]]:
        fields: MultiDict[str] = MultiDict()
        file, megabytes = None, self.service.settings.max_upload
        room = MAX_MESSAGE_BYTES  # for the other fields
        if self.request.content_type != "multipart/form-data":
            raise ValueError
        async for part in await self.request.multipart():
            if not isinstance(part, BodyPartReader) or part.name is None:
                raise ValueError
            if part.name != "file":
                fields.add(part.name, value := await part.text())
                if (room := room - len(part.name) - len(value)) < 0:
                    raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES)
                continue
            if file:
                raise Refusal("send one file in each request", param="file")
            # It has no name, so it cannot be left behind.
            file = self.files.enter_context(tempfile.TemporaryFile())
            while chunk := await part.read_chunk(MAX_MESSAGE_BYTES):
                if file.tell() + len(chunk) > megabytes * 1e6:
                    raise Refusal(
                        f"the upload is larger than {megabytes:g} MB, the server's "
                        f"{keyword('max_upload')}; compress it, or send it in parts",
                        "too_large",
                    )
                file.writelines([each async for each in part.decode_iter(chunk)])
                file.flush()
        if not file:
            raise Refusal("the form needs the audio in a part named file", param="file")
        return fields, file

    async def read(self, body: Awaitable[Any], form: str) -> Any:
        seconds = UPLOAD_TIMEOUTS * self.service.settings.idle_timeout
        try:
            return await first(body, timeout=seconds)
        except TimeoutError:
            raise Refusal(
                f"the request took over {seconds:g} seconds to arrive, which is "
                f"{UPLOAD_TIMEOUTS} times the server's {keyword('idle_timeout')}",
                "timeout",
            ) from None
        except web.HTTPRequestEntityTooLarge:
            message = f"the request is larger than {MAX_MESSAGE_BYTES >> 20} MB"
            raise Refusal(message, "too_large") from None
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
    with ExitStack() as files:
        # The slot comes before the upload, so that uploads are bounded too.
        async with request.app[SERVICE].slots.take(request.path) as stream:
            job = Job(request, stream, files)
            await _see_through(job, work(job))
    return job.response


async def _see_through(job: Job, work: Awaitable[None]) -> None:
    request, response = job.request, job.response
    try:
        await job.service.watch(job.stream, work)
    except (ConnectionError, asyncio.CancelledError) as error:
        log.note(request, "lost", "the client left before the end")
        if not isinstance(error, ConnectionError):
            raise
    except Exception as error:
        if not response.prepared:
            raise
        refusal = job.service.refuse(request, error)
        if response.content_type == EVENTS and refusal.reason != "timeout":
            last = event("error", **error_body(refusal))
            with suppress(ConnectionError, TimeoutError):
                await first(response.write_eof(last), timeout=GOODBYE_SECONDS)
        elif request.transport:  # so that the part is not taken for the whole
            request.transport.abort()
