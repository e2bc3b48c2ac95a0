# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The life of an HTTP request that runs a model."""

import asyncio
import json
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import accumulate
from typing import IO, Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError
from multidict import MultiDict

from ..common.audio.reading import Audio, open_audio
from ..common.errors import MoshiError, Worded, keyword
from ..common.results import Output
from .monitoring import log
from .refusal import Refusal, as_field, shown, string
from .service import SERVICE
from .settings import GOODBYE_SECONDS, MAX_MESSAGE_BYTES, UPLOAD_TIMEOUTS
from .stream import Steps, Stream
from .turns import first

EVENTS = "text/event-stream"
_NAME = "the file"  # of an upload, in messages


def event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


class Upload:
    """An uploaded file through a stream, by the path that `run` takes."""

    audio: Audio

    def __init__(
        self, stream: Stream, form: Mapping[str, str], file: IO[bytes]
    ) -> None:
        self._stream, self._file = stream, file
        self._track = string(form, "track", "") or None
        if self._track and not re.fullmatch(r"[\w-]{1,16}", self._track):
            message = f"track must be a number or a language, not {shown(self._track)}"
            raise Refusal(message, param="track")
        self.warnings: list[str] = []

    def outputs(self, **options: Any) -> Iterator[Output]:
        """The first is empty, and comes once the file and the stream are open."""
        try:
            self._check_length()
            self.warnings.clear()
            with self._open() as self.audio:
                self._stream.open(**options)
                yield Output()
                yield from self.audio.through(self._stream.feed)
        except MoshiError as error:
            if isinstance(error, Refusal) or _NAME not in str(error):
                raise
            raise Refusal(error.worded(as_field), param="file") from error

    def _check_length(self) -> None:
        """A header may be wrong, or count gaps that are skipped, so the packets decide."""
        with self._open() as audio:
            if (audio.seconds or 0) > self._stream.max_duration:
                for so_far in accumulate(audio.packet_seconds()):
                    self._stream.check_duration(so_far)

    def _open(self) -> AbstractContextManager[Audio]:
        def warn(line: Worded) -> None:
            self.warnings.append(line.worded(as_field))

        self._file.seek(0)
        path, rate = f"/dev/fd/{self._file.fileno()}", self._stream.served.sample_rate
        return open_audio(path, rate, self._track, warn, _NAME)


class Job:
    def __init__(self, request: web.Request, stream: Stream, files: ExitStack) -> None:
        self.request, self.stream, self.service = request, stream, request.app[SERVICE]
        self.response, self.files = web.StreamResponse(), files

    async def upload(self, tasks: Sequence[str]) -> tuple[MultiDict[str], Upload]:
        """A form's fields, and its part `file`, named or not. The form picks the model."""
        form, file = await self.read(self._form(), "multipart/form-data")
        self.stream.served = self.service.catalog.pick(tasks, form.get("model", ""))
        return form, Upload(self.stream, form, file)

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
        log(request, "lost", "the client left before the end")
        if not isinstance(error, ConnectionError):
            raise
    except Exception as error:
        if not response.prepared:
            raise
        refusal = job.service.refuse(request, error)
        if response.content_type == EVENTS and refusal.reason != "timeout":
            last = event("error", **refusal.body())
            with suppress(ConnectionError, TimeoutError):
                await first(response.write_eof(last), timeout=GOODBYE_SECONDS)
        elif request.transport:  # so that the part is not taken for the whole
            request.transport.abort()
