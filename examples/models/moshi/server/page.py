# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The page's own routes: a socket for the microphone or a text, and an upload for a file.

Both answer with the same JSON events.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from aiohttp import web

from ..common import subtitles
from ..common.audio.writing import as_16_bits
from ..common.results import Output, Word
from ..common.source import EMBEDDED
from .catalog import TASKS
from .jobs import EVENTS, Job, event
from .refusal import Refusal, choice, integer, number, seed, string
from .service import SERVICE
from .settings import MAX_TEXT
from .sockets import Item, Message, Protocol
from .stream import CUT_OFF, Steps, Stream

_STATIC = Path(__file__).parent / "static"
FILES = {
    "/": _STATIC / "index.html",
    "/static/clip.wav": EMBEDDED / "clip.wav",
    **{f"/static/{path.name}": path for path in _STATIC.iterdir()},
}


async def send_file(path: Path, _: web.Request) -> web.StreamResponse:
    return web.FileResponse(path, headers={"Cache-Control": "no-cache"})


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
    limits = {"max_text": MAX_TEXT, "max_upload": service.settings.max_upload}
    return web.json_response({"models": models, **limits})


def _options(fields: Mapping[str, str]) -> dict[str, Any]:
    return {
        "voices": [fields.get("voice", "")],
        "prompt": fields.get("prompt", ""),
        "pace": number(fields, "pace", -4, 4),
        "seed": seed(fields),
    }


class _Report:
    """The fields of a run's events."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._words: list[Word] = []  # of the last few cues
        self._cues_before = 0

    def frame(self, output: Output) -> dict[str, Any]:
        audio = base64.b64encode(as_16_bits(output.audio).tobytes()).decode()
        fields = {"text": output.text, "audio": audio, "ms": self._stream.frame_ms}
        return fields | self._cues(output.words) if output.words else fields

    def _cues(self, words: list[Word]) -> dict[str, Any]:
        """Those that may have changed, so that a run that is cut short has its subtitles."""
        self._words += words
        srt = [cue.partition("\n")[2] for cue in _blocks(subtitles.srt(self._words))]
        cues = [*zip(srt, _blocks(subtitles.webvtt(self._words))[1:], strict=True)]
        known = min(self._cues_before, 1)  # it is here only for the next one's start
        fields = {"first_cue": self._cues_before + known, "cues": cues[known:]}
        kept = [*subtitles.groups(self._words)][-3:]
        self._words = [word for group in kept for word in group]
        self._cues_before += len(cues) - len(kept)
        return fields

    def done(self, *warnings: str) -> dict[str, Any]:
        return {"warnings": warnings, "cut_off": self._stream.cut_off and CUT_OFF}


def _blocks(text: str) -> list[str]:
    return text.split("\n\n")[:-1]


async def run_file(job: Job) -> None:
    form, upload = await job.upload([task for task in TASKS if task != "synthesis"])
    report = _Report(job.stream)

    def steps() -> Steps[bytes]:
        outputs = upload.outputs(**_options(form))
        next(outputs)
        audio = upload.audio
        yield event("ready", seconds=audio.seconds, tracks=audio.tracks)
        for output in outputs:
            yield event("frame", at=audio.timeline.now, **report.frame(output))
        yield event("done", **report.done(*upload.warnings))

    await job.reply(EVENTS, steps())


def _message(kind: str, **fields: Any) -> list[Message]:
    return [json.dumps({"type": kind, **fields})]


class Page(Protocol):
    """It takes float samples in binary messages, and JSON in text."""

    tasks = TASKS

    @cached_property
    def _resampler(self) -> soxr.ResampleStream:
        """Not every browser will record at the model's rate."""
        wanted = self.stream.served.sample_rate
        rate = integer(self.query, "rate", 8_000, 384_000) or wanted
        return soxr.ResampleStream(rate, wanted, 1)

    def read(self, message: Message) -> Iterable[Item]:
        if isinstance(message, bytes):
            if len(message) % 4:
                raise Refusal("audio must be whole 32-bit floats")
            return [self._resampler.resample_chunk(np.frombuffer(message, "<f4"))]
        try:
            fields = dict(json.loads(message))
        except (ValueError, TypeError, RecursionError):
            raise Refusal("a text message must be a JSON object") from None
        kind = choice(fields, "type", "text", "end")
        if kind == "text":
            return [{"type": kind, "text": string(fields, "text")}]
        if self.stream.served.task == "synthesis":
            return [{"type": kind}]
        rest = self._resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        return [rest, {"type": kind}]

    def begin(self) -> Steps[list[Message]]:
        self._report = _Report(self.stream)
        self.stream.open(**_options(self.query))
        early: list[Message] = []  # of the model's own leading silence
        for output in self.stream.frames():
            if output.frames:
                early += _message("frame", **self._report.frame(output))
            yield []
        yield _message("ready") + early

    def receive(self, item: Item) -> Steps[list[Message]]:
        if not isinstance(item, dict):
            self.stream.hear(item)
        elif item["type"] == "text":
            self.stream.say(item["text"])
        else:
            self.stream.session.finish()
        for output in self.stream.frames():
            yield _message("frame", **self._report.frame(output))
        if isinstance(item, dict) and item["type"] == "end":
            yield _message("done", **self._report.done())
            self.ended = True

    def error(self, refusal: Refusal) -> Message:
        return _message("error", **refusal.body())[0]
