# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""OpenAI's routes: models, transcriptions, translations and speech."""

import base64
import json
import math
import tempfile
import zlib
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np
from aiohttp import web

from ..common import subtitles
from ..common.audio.writing import AudioEncoder, as_16_bits
from ..common.results import Word
from .catalog import TASKS, Served
from .jobs import EVENTS, Job, Upload, event
from .refusal import Refusal, choice, number, seed, string
from .service import SERVICE
from .stream import CUT_OFF, Steps, Stream

_TEXT_TYPES = {
    "json": "application/json",
    "verbose_json": "application/json",
    "text": "text/plain; charset=utf-8",
    "srt": "text/plain; charset=utf-8",
    "vtt": "text/vtt; charset=utf-8",
}
_GRANULARITIES = "timestamp_granularities"
_AUDIO_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
_CHUNK_BYTES = 1 << 16


def _described(served: Served) -> dict[str, Any]:
    return {
        "id": served.name,
        "object": "model",
        "created": served.created,
        "owned_by": "executorch-moshi",
        "task": served.task,
        "voices": list(served.voices.files),
    }


async def list_models(request: web.Request) -> web.StreamResponse:
    data = [_described(each) for each in request.app[SERVICE].catalog.all]
    return web.json_response({"object": "list", "data": data})


async def describe_model(request: web.Request) -> web.StreamResponse:
    served = request.app[SERVICE].catalog.pick(TASKS, request.match_info["name"])
    return web.json_response(_described(served))


async def transcribe(task: str, job: Job) -> None:
    job.service.catalog.pick([task])  # before a long upload
    form, upload = await job.upload([task])
    request = _Transcription(job, form, upload)
    await job.reply(request.content_type, request.steps())


class _Transcription:
    def __init__(self, job: Job, form: Any, upload: Upload) -> None:
        self._stream, self._headers = job.stream, job.response.headers
        self._upload, self._seed = upload, seed(form)
        self._format = choice(form, "response_format", *_TEXT_TYPES)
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
        self.content_type = EVENTS if self._events else _TEXT_TYPES[self._format]

    def steps(self) -> Steps[bytes]:
        pieces, words, upload = [], [], self._upload
        for output in upload.outputs(temperature=self._temperature, seed=self._seed):
            pieces.append(output.text)
            words += output.words
            told = self._events and output.text
            yield event("transcript.text.delta", delta=output.text) if told else b""
        text = "".join(pieces)
        extra: dict[str, Any] = {"tail_capped": True} if self._stream.cut_off else {}
        if warnings := upload.warnings + [CUT_OFF] * len(extra):
            extra["warnings"] = warnings
            # Text and subtitles have no other place for them.
            self._headers["Moshi-Warnings"] = json.dumps(warnings)
        if self._events:
            yield event("transcript.text.done", text=text, **extra)
        else:
            yield self._result(text.strip(), words, extra).encode()

    def _result(self, text: str, words: list[Word], extra: dict[str, Any]) -> str:
        if self._format == "text":
            return f"{text}\n"
        if self._format in ("srt", "vtt"):
            return (subtitles.srt if self._format == "srt" else subtitles.webvtt)(words)
        seconds = round(self._upload.audio.timeline.now, 3)
        usage = {"type": "duration", "seconds": math.ceil(seconds)}
        result: dict[str, Any] = {"text": text, "usage": usage, **extra}
        if self._format == "verbose_json":
            translated = self._stream.served.task == "translation"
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


async def speak(job: Job) -> None:
    job.service.catalog.pick(["synthesis"])
    body = await job.read(job.request.json(), "a JSON object")
    if not isinstance(body, dict):
        raise Refusal("the request's body must be a JSON object")
    served = job.service.catalog.pick(["synthesis"], string(body, "model", ""))
    if not (text := string(body, "input")).strip():
        raise Refusal("input has no text to speak", param="input")
    if isinstance(body.get("voice"), dict):  # the form for a custom voice
        body["voice"] = body["voice"].get("id")
    voice = string(body, "voice", "")
    pace = 2 * math.log2(number(body, "speed", 0.25, 4) or 1)
    kind = choice(body, "response_format", *_AUDIO_TYPES)
    job.stream.served = served
    job.stream.live = kind == "pcm" and job.service.slots.has_time_for(served, job=True)
    steps = _audio(job.stream, text, kind, voices=[voice], pace=pace, seed=seed(body))
    if choice(body, "stream_format", "audio", "sse") == "sse":
        await job.reply(EVENTS, _as_events(job.stream, text, steps))
    else:
        await job.reply(_AUDIO_TYPES[kind], steps)


def _audio(stream: Stream, text: str, kind: str, **options: Any) -> Steps[bytes]:
    stream.open(**options)
    stream.say(text)
    stream.session.finish()
    if kind == "pcm":
        for output in stream.frames():
            yield as_16_bits(output.audio).tobytes()
        return
    # A header holds the length, so these go out when they are whole.
    with tempfile.TemporaryFile() as file:
        encoder, samples = AudioEncoder(file, kind, stream.served.sample_rate), 0
        try:
            for output in stream.frames():
                encoder.write(output.audio)
                samples += len(output.audio)
                yield b""
        except BaseException:
            encoder.abandon()
            raise
        if not samples:  # as for ":)". Some players take an empty file for a broken one
            encoder.write(np.zeros(stream.served.sample_rate // 4, np.float32))
        encoder.finish()
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _as_events(stream: Stream, text: str, steps: Steps[bytes]) -> Steps[bytes]:
    with closing(steps):
        for data in steps:
            audio = base64.b64encode(data).decode()
            yield event("speech.audio.delta", audio=audio) if data else b""
    words, frames = len(text.split()), stream.frames_run
    usage = {"input_tokens": words, "output_tokens": frames}
    yield event("speech.audio.done", usage=usage | {"total_tokens": words + frames})
