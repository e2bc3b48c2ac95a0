# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""OpenAI's /v1/audio/speech."""

import base64
import math
import tempfile
from contextlib import closing
from typing import Any

import numpy as np

from ..common.audio.writing import AudioEncoder, as_16_bits
from .jobs import EVENTS, Job, event
from .refusal import Refusal, choice, number, seed, string
from .stream import Steps, Stream

_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
_CHUNK_BYTES = 1 << 16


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
    kind = choice(body, "response_format", *_TYPES)
    job.stream.served = served
    job.stream.live = kind == "pcm" and job.service.slots.has_time_for(served, job=True)
    steps = _audio(job.stream, text, kind, voices=[voice], pace=pace, seed=seed(body))
    if choice(body, "stream_format", "audio", "sse") == "sse":
        await job.reply(EVENTS, _as_events(job.stream, text, steps))
    else:
        await job.reply(_TYPES[kind], steps)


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
