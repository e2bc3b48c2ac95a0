# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The life of a WebSocket stream, whatever its protocol."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from socket import SO_RCVBUF, SOL_SOCKET

from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web

from .catalog import Served
from .refusal import Refusal
from .service import SERVICE, Service
from .settings import GOODBYE_SECONDS, MAX_BACKLOG_BYTES, MAX_MESSAGE_BYTES
from .stream import Steps, Stream
from .turns import first

Message = bytes | str
_MESSAGE_COST = 256  # bytes, besides its own, so that empty ones fill the backlog too
_MAX_REASON_BYTES = 123  # of a close frame


class Protocol(ABC):
    """Turns a client's messages into those to send back, on the stream's thread."""

    tasks: tuple[str, ...]
    stream: Stream

    def __init__(self, request: web.Request) -> None:
        self.query = request.query
        self.ended = False  # the last of the output has been made

    @abstractmethod
    def begin(self, served: Served) -> Steps[list[Message]]:
        """Opens the stream, and greets the client."""

    @abstractmethod
    def receive(self, message: Message) -> Steps[list[Message]]: ...

    @abstractmethod
    def error(self, refusal: Refusal) -> Message | None: ...


async def converse(kind: type[Protocol], request: web.Request) -> web.StreamResponse:
    service, protocol = request.app[SERVICE], kind(request)
    name = request.query.get("model", "")
    # A client's close is answered only when its place is free, so it can come right back.
    socket = web.WebSocketResponse(
        autoclose=False,
        compress=False,
        max_msg_size=MAX_MESSAGE_BYTES + 1,
        timeout=service.settings.idle_timeout,
    )
    if not socket.can_prepare(request):
        service.catalog.pick(kind.tasks, name)
        raise Refusal(f"{request.path} is a WebSocket route")
    await socket.prepare(request)
    transport, patience = request.transport, service.settings.idle_timeout
    if transport:  # or the kernel would keep minutes of audio, with pings behind them
        raw = transport.get_extra_info("socket")
        raw.setsockopt(SOL_SOCKET, SO_RCVBUF, MAX_MESSAGE_BYTES // 4)
    try:
        served = service.catalog.pick(kind.tasks, name)
        async with service.place(request.path, "live") as protocol.stream:
            await _Conversation(service, socket, protocol).hold(served)
        goodbye = _close(socket, None, WSCloseCode.OK, "")
    except ConnectionError:
        return socket
    except Exception as error:
        refusal, patience = service.refuse(error), GOODBYE_SECONDS
        goodbye = _close(
            socket, protocol.error(refusal), refusal.close_code, str(refusal)
        )
    try:
        await first(goodbye, timeout=patience)
    except asyncio.TimeoutError:
        if transport:
            transport.abort()
    return socket


async def _close(
    socket: web.WebSocketResponse, last: Message | None, code: int, reason: str
) -> None:
    # Kyutai's scripts ignore an error message, and show the close frame's reason.
    cut = reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")
    with suppress(ConnectionError):
        await _send(socket, [last] if last else [])
        await socket.close(code=code, message=cut.encode())


async def _send(socket: web.WebSocketResponse, messages: list[Message]) -> None:
    for message in messages:
        if isinstance(message, str):
            await socket.send_str(message)
        else:
            await socket.send_bytes(message)


class _Conversation:
    """Reading goes on beside the work, so that a ping or a close is seen at once."""

    def __init__(
        self, service: Service, socket: web.WebSocketResponse, protocol: Protocol
    ) -> None:
        self._service, self._socket, self._protocol = service, socket, protocol
        self._backlog: asyncio.Queue[tuple[Message, float]] = asyncio.Queue()
        self._backlog_bytes, self._room = 0, asyncio.Event()

    async def hold(self, served: Served) -> None:
        stream = self._protocol.stream
        await self._service.watch(stream, self._read(), self._work(served))

    async def _read(self) -> None:
        async for message in self._socket:
            if message.type == WSMsgType.ERROR:
                error = message.data
                if isinstance(error, WebSocketError):
                    too_big = error.code == WSCloseCode.MESSAGE_TOO_BIG
                    raise Refusal(
                        str(error), "too_large" if too_big else "invalid_request"
                    )
                return
            self._backlog.put_nowait((message.data, time.monotonic()))
            self._backlog_bytes += len(message.data) + _MESSAGE_COST
            while self._backlog_bytes > MAX_BACKLOG_BYTES:
                self._room.clear()
                await self._room.wait()

    async def _work(self, served: Served) -> None:
        protocol, stream = self._protocol, self._protocol.stream
        await stream.run(protocol.begin(served), self._deliver)
        waited = 0.0  # since the last frame: a trickle of messages is silence too
        while not protocol.ended:
            start, frames = time.monotonic(), stream.frames_run
            with self._service.in_time(stream, "sent nothing to work on", waited):
                message, arrived = await self._backlog.get()
            waited += time.monotonic() - start
            self._backlog_bytes -= len(message) + _MESSAGE_COST
            self._room.set()
            await stream.run(protocol.receive(message), self._deliver)
            if stream.frames_run > frames:
                waited = 0
                if stream.samples_heard and not protocol.ended:
                    self._service.metrics.lag.observe(time.monotonic() - arrived)

    async def _deliver(self, messages: list[Message]) -> None:
        with self._service.in_time(self._protocol.stream, "read nothing"):
            await _send(self._socket, messages)
