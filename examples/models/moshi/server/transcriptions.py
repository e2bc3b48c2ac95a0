# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""OpenAI's /v1/audio/transcriptions and /v1/audio/translations."""

import json
import logging
import math
import threading
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import IO, Any

from aiohttp import web

from ..common import subtitles
from ..common.audio import open_audio
from ..common.errors import MoshiError, keyword
from ..common.results import Output, Word
from .catalog import Served
from .jobs import EVENTS, Job, event
from .refusal import Refusal, choice, number, string
from .stream import Steps, Stream

_TYPES = {
    "json": "application/json",
    "verbose_json": "application/json",
    "text": "text/plain; charset=utf-8",
    "srt": "text/plain; charset=utf-8",
    "vtt": "text/vtt; charset=utf-8",
}
_GRANULARITIES = "timestamp_granularities"


class _Warnings(logging.Filter, threading.local):
    """What the reader says of an upload goes to its client. It may quote the file's tags."""

    lines: list[str] | None = None  # of this thread's job

    def filter(self, record: logging.LogRecord) -> bool:
        if self.lines is not None:
            self.lines.append(record.getMessage())
        return self.lines is None


_warnings = _Warnings()
logging.getLogger(open_audio.__module__).addFilter(_warnings)


async def transcribe(task: str, job: Job) -> None:
    catalog, megabytes = job.service.catalog, job.service.settings.max_upload
    catalog.pick([task])  # before a long upload
    form = await job.read(
        job.request.clone(client_max_size=math.ceil(megabytes * 1e6)).post(),
        "multipart/form-data",
        f"the upload is larger than {megabytes:g} MB, the server's "
        f"{keyword('max_upload')}; compress it, or send it in parts",
    )
    if not isinstance(upload := form.get("file"), web.FileField):
        raise Refusal("file must be an uploaded audio file", param="file")
    served = catalog.pick([task], string(form, "model", ""))
    request = _Transcription(job.stream, served, form)
    await job.reply(request.content_type, request.steps(upload.file))


class _Transcription:
    def __init__(self, stream: Stream, served: Served, form: Any) -> None:
        self._stream, self._served = stream, served
        self._format = choice(form, "response_format", *_TYPES)
        self._events = string(form, "stream", "").lower() == "true"
        self._temperature = number(form, "temperature")
        self._language = string(form, "language", "unknown")
        given = form.getall(f"{_GRANULARITIES}[]", form.getall(_GRANULARITIES, []))
        self._timed = [
            choice({_GRANULARITIES: each}, _GRANULARITIES, "segment", "word")
            for each in given
        ]
        if self._events and self._format not in ("json", "text"):
            raise Refusal("stream needs the format json or text", param="stream")
        self.content_type = EVENTS if self._events else _TYPES[self._format]

    def steps(self, file: IO[bytes]) -> Steps[bytes]:
        pieces, words = [], []
        path = f"/dev/fd/{file.fileno()}"  # it has no name, so it cannot be left behind
        _warnings.lines = []
        with file:
            file.flush()
            for output in self._outputs(path):
                pieces.append(output.text)
                words += output.words
                told = self._events and output.text
                yield event("transcript.text.delta", delta=output.text) if told else b""
        text = "".join(pieces)
        warnings = [line.replace(path, "the file") for line in _warnings.lines]
        extra = {"warnings": warnings} if warnings else {}
        if self._events:
            yield event("transcript.text.done", text=text, **extra)
        else:
            yield self._result(text.strip(), words, extra).encode()

    def _outputs(self, path: str) -> Iterator[Output]:
        stream = self._stream
        try:
            with open_audio(path, self._served.sample_rate) as audio:
                stream.open(self._served, temperature=self._temperature)
                for block in audio:
                    stream.hear(block)
                    yield from stream.frames()
        except MoshiError as error:
            if path not in str(error):
                raise
            raise Refusal(str(error).replace(path, "the file"), param="file") from error
        stream.session.finish()
        yield from stream.frames()

    def _result(self, text: str, words: list[Word], extra: dict[str, Any]) -> str:
        if self._format == "text":
            return f"{text}\n"
        if self._format in ("srt", "vtt"):
            return (subtitles.srt if self._format == "srt" else subtitles.webvtt)(words)
        seconds = self._stream.samples_heard / self._served.sample_rate
        usage = {"type": "duration", "seconds": math.ceil(seconds)}
        result: dict[str, Any] = {"text": text, "usage": usage, **extra}
        if self._format == "verbose_json":
            translated = self._served.task == "translation"
            result["task"] = "translate" if translated else "transcribe"
            result["language"] = "english" if translated else self._language
            result["duration"] = seconds
            if "word" in self._timed:
                result["words"] = [asdict(word) for word in words]
            if "segment" in self._timed or not self._timed:
                groups = enumerate(subtitles.groups(words))
                result["segments"] = [self._segment(*each) for each in groups]
        return json.dumps(result)

    def _segment(self, index: int, words: list[Word]) -> dict[str, Any]:
        text = "".join(f" {word.word}" for word in words)
        return {
            "id": index,
            "start": words[0].start,
            "end": words[-1].end,
            "text": text,
            "temperature": self._temperature or 0.0,
            "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
            # Whisper's own. Typed clients need them, and the runner has none to give.
            "seek": 0,
            "tokens": [],
            "avg_logprob": 0.0,
            "no_speech_prob": 0.0,
        }
