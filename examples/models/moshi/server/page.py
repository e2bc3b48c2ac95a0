# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The page's own routes. Its socket carries float samples in binary, and JSON in text."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from aiohttp import web

from ..common import subtitles
from ..common.results import Samples, Word
from ..common.source import EMBEDDED
from .catalog import TASKS, Served
from .refusal import Refusal, choice, integer, number, string
from .service import SERVICE
from .settings import MAX_TEXT
from .sockets import Message, Protocol
from .stream import Steps

_STATIC = Path(__file__).parent / "static"
FILES = {
    "/": _STATIC / "index.html",
    "/static/clip.wav": EMBEDDED / "clip.wav",
    **{f"/static/{path.name}": path for path in _STATIC.iterdir()},
}


def file_route(path: Path) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def send(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(path, headers={"Cache-Control": "no-cache"})

    return send


async def info(request: web.Request) -> web.StreamResponse:
    service = request.app[SERVICE]
    models = [
        {
            "name": each.name,
            "task": each.task,
            "sample_rate": each.sample_rate,
            "frame_ms": 1000 * each.frame_seconds,
            "voices": list(each.voices.files),
            "needs_voice": each.voices.required,
            "takes_prompt": "prompt" in each.manifest,
            "has_clip": each.manifest.get("model") == "demo",
            "attribution": each.attribution,
        }
        for each in service.catalog.all
    ]
    return web.json_response({"models": models, "max_text": MAX_TEXT})


def _event(kind: str, **fields: Any) -> str:
    return json.dumps({"type": kind, **fields})


class Page(Protocol):
    tasks = TASKS

    def begin(self, served: Served) -> Steps[list[Message]]:
        query = self.query
        # Not every browser will record at the model's rate.
        rate = integer(query, "rate", 8_000, 384_000) or served.sample_rate
        self._resampler = soxr.ResampleStream(rate, served.sample_rate, 1)
        self._words: list[Word] = []
        self.stream.open(
            served,
            voices=[query.get("voice", "")],
            prompt=query.get("prompt", ""),
            pace=number(query, "pace", -4, 4),
        )
        yield from self._answer()
        yield [_event("ready")]

    def receive(self, message: Message) -> Steps[list[Message]]:
        if isinstance(message, bytes):
            if len(message) % 4:
                raise Refusal("audio must be whole 32-bit floats")
            self._hear(np.frombuffer(message, "<f4"))
            yield from self._answer()
            return
        try:
            fields = dict(json.loads(message))
        except (ValueError, TypeError, RecursionError):
            raise Refusal("a text message must be a JSON object") from None
        if choice(fields, "type", "text", "end") == "text":
            self.stream.say(string(fields, "text"))
            yield from self._answer()
            return
        if self.stream.served.task != "synthesis":
            self._hear(np.zeros(0, np.float32), last=True)
        self.stream.session.finish()
        yield from self._answer()
        words = self._words
        yield [_event("done", srt=subtitles.srt(words), vtt=subtitles.webvtt(words))]
        self.ended = True

    def _hear(self, pcm: Samples, last: bool = False) -> None:
        self.stream.hear(self._resampler.resample_chunk(pcm, last))

    def _answer(self) -> Steps[list[Message]]:
        stream = self.stream
        for output in stream.frames():
            self._words += output.words
            messages: list[Message] = []
            if len(output.audio):
                messages.append(output.audio.astype("<f4").tobytes())
            if output.frames or output.text:
                heard = stream.samples_heard / stream.served.sample_rate
                messages.append(
                    _event("frame", text=output.text, ms=stream.frame_ms, heard=heard)
                )
            yield messages

    def error(self, refusal: Refusal) -> Message:
        return _event("error", reason=refusal.reason, message=str(refusal))
