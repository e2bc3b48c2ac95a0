# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's three WebSocket protocols."""

import math
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgpack
import numpy as np

from ..common.results import Output, Samples
from .opus import OpusReader, OpusWriter
from .refusal import Refusal, choice, integer, number, seed, shown, string
from .settings import MAX_MARKERS
from .sockets import Item, Message, Protocol
from .stream import CUT_OFF, Steps

_HANDSHAKE, _AUDIO, _TEXT, _ERROR, _END_TURN = b"\0", b"\1", b"\2", b"\5", b"\3\1"
# Clients index Kyutai's four pause heads. A bundle has the third, which stands for all.
_HEADS = 4
_FORMATS = ("OggOpus", "OggOpusMessagePack", "Pcm", "PcmMessagePack")
_END = b"\0"


def pack(kind: str, **fields: Any) -> bytes:
    # Samples and probabilities are f32 in Kyutai's schema, and times f64.
    single = kind in ("Audio", "Step")
    return msgpack.packb({"type": kind, **fields}, use_single_float=single)


def unpack(message: bytes | str, *kinds: str) -> dict[str, Any]:
    try:
        fields = msgpack.unpackb(message)
    except (ValueError, TypeError, msgpack.UnpackException):
        fields = None
    if not isinstance(fields, dict):
        raise Refusal("a message must be a MessagePack map, in a binary frame")
    if fields.get("type") not in kinds:
        raise Refusal(
            f"a message's type must be one of {', '.join(kinds)}, "
            f"not {shown(fields.get('type'))}"
        )
    return fields


class _Listener(Protocol):
    @cached_property
    def _opus(self) -> OpusReader:
        return OpusReader(self.stream.served.sample_rate)


class Chat(_Listener):
    """/api/chat, of `moshi.server`: a byte for the kind, then the payload."""

    tasks = ("translation", "dialogue")

    def read(self, message: Message) -> Iterable[Item]:
        """Other kinds are dropped, as the protocol asks."""
        if isinstance(message, bytes) and message.startswith(_AUDIO):
            yield from self._opus.read(message[1:])
        elif message == _END_TURN and self.stream.served.task == "translation":
            yield {"type": "EndTurn"}

    def begin(self) -> Steps[list[Message]]:
        query, served = self.query, self.stream.served
        # A session gives the text the audio's values, unless it has its own.
        usual = served.manifest["sampling"]
        warmth, top_k = number(query, "text_temperature"), integer(query, "text_topk")
        self.stream.open(
            voices=[query.get("voice_prompt", "")],
            prompt=query.get("text_prompt", "") if "prompt" in served.manifest else "",
            temperature=number(query, "audio_temperature"),
            text_temperature=usual["text_temperature"] if warmth is None else warmth,
            top_k=integer(query, "audio_topk"),
            text_top_k=usual["text_top_k"] if top_k is None else top_k,
            cfg_coef=number(query, "cfg_alpha"),
            seed=seed(query, "text_seed", "audio_seed"),  # one generator samples both
        )
        self._writer = OpusWriter(served.sample_rate)
        yield from self._answer()  # a persona's voice and role come first
        yield [_HANDSHAKE]

    def receive(self, item: Item) -> Steps[list[Message]]:
        if not isinstance(item, dict):
            self.stream.hear(item)
            yield from self._answer()
            return
        self.stream.session.finish()
        yield from self._answer()
        if self.stream.cut_off:
            raise Refusal(CUT_OFF, "cut_off")
        self.ended = True

    def _answer(self) -> Steps[list[Message]]:
        for output in self.stream.frames():
            messages: list[Message] = []
            if len(output.audio):
                messages.append(_AUDIO + self._writer.write(output.audio))
            if output.text:
                messages.append(_TEXT + output.text.encode())
            yield messages

    def error(self, refusal: Refusal) -> Message:
        return _ERROR + str(refusal).encode(errors="replace")


class Asr(_Listener):
    """/api/asr-streaming, the speech-to-text protocol of `moshi-server`."""

    tasks = ("transcription",)

    def read(self, message: Message) -> Iterable[Item]:
        fields = unpack(message, "Audio", "OggOpus", "Marker", "Init")
        return [fields] if fields["type"] in ("Marker", "Init") else self._audio(fields)

    def begin(self) -> Steps[list[Message]]:
        served = self.stream.served
        self.stream.open(seed=seed(self.query))
        manifest, timing = served.manifest, served.manifest["transcription"]
        self._late = timing["silence_seconds"] + timing["delay_seconds"]
        self._silence = int(timing["silence_seconds"] * served.sample_rate)
        self._pads = (manifest["pad"], manifest["word_boundary"])
        self._markers: deque[tuple[int, int]] = deque()  # the frame it is due, its id
        self._word, self._word_start, self._steps = "", 0.0, 0
        greeting: list[Message] = [pack("Ready")]
        for output in self.stream.frames():  # the model's own leading silence
            greeting += self._words(output)
            yield []
        yield greeting

    def receive(self, item: Item) -> Steps[list[Message]]:
        if not isinstance(item, dict):
            self.stream.hear(item)
            for output in self.stream.frames():
                yield self._step(output) + self._words(output) + self._due_markers()
        elif item["type"] == "Init":
            yield [pack("Ready")]
        else:
            self._mark(item.get("id"))
            if due := self._due_markers():
                yield due

    def _audio(self, fields: dict[str, Any]) -> Iterable[Samples]:
        try:
            if fields["type"] == "Audio" and isinstance(fields["pcm"], list):
                with np.errstate(over="ignore"):
                    return [np.fromiter(fields["pcm"], np.float32)]
            # Rust sends bytes as a list of numbers.
            if fields["type"] == "OggOpus" and isinstance(fields["data"], bytes | list):
                return self._opus.read(bytes(fields["data"]))
        except (KeyError, TypeError, ValueError):
            pass
        raise Refusal("Audio needs pcm, a list of numbers, and OggOpus data, as bytes")

    def _mark(self, marker: Any) -> None:
        """It goes back once the audio before it has been through the model's delay."""
        if type(marker) is not int:
            raise Refusal("a Marker needs id, a whole number")
        if len(self._markers) >= MAX_MARKERS:
            raise Refusal(
                f"{MAX_MARKERS:,} markers are waiting; send audio after them",
                "too_large",
            )
        served = self.stream.served
        seconds = self.stream.samples_heard / served.sample_rate + self._late
        due = math.ceil(round(seconds / served.frame_seconds, 6))
        self._markers.append((due, marker))

    def _due_markers(self) -> list[Message]:
        messages: list[Message] = []
        while self._markers and self._markers[0][0] <= self.stream.frames_run:
            messages.append(pack("Marker", id=self._markers.popleft()[1]))
        return messages

    def _step(self, output: Output) -> list[Message]:
        stream = self.stream
        self._steps += 1
        used = stream.frames_run * stream.session.frame_size - self._silence
        waiting = max(0, stream.samples_sent - used)
        return [
            pack("Step", step_idx=self._steps, prs=_HEADS * [p], buffered_pcm=waiting)
            for p in output.end_of_turn
        ]

    def _words(self, output: Output) -> list[Message]:
        """A word goes out at the first pad after it, before its end is known."""
        messages: list[Message] = []
        text = output.text
        for word in output.words:
            ending, _, text = text.rpartition(" ")  # of a character that was cut short
            self._word += ending
            messages += [*self._flush(), pack("EndWord", stop_time=word.end)]
        if text and not self._word.strip():
            now = (self.stream.frames_run - 1) * self.stream.served.frame_seconds
            self._word_start = max(0.0, now - self._late)
        self._word += text
        if output.frames and output.frames[0][0] in self._pads:
            messages += self._flush()
        return messages

    def _flush(self) -> list[Message]:
        text, self._word = self._word.strip(), ""
        return [pack("Word", text=text, start_time=self._word_start)] if text else []

    def error(self, refusal: Refusal) -> Message:
        return pack("Error", message=str(refusal))


class Tts(Protocol):
    """/api/tts_streaming, the text-to-speech protocol of `moshi-server`."""

    tasks = ("synthesis",)

    @property
    def _packed(self) -> bool:
        """The other formats carry audio alone."""
        return self.query.get("format", "").endswith("MessagePack")

    def read(self, message: Message) -> Iterable[Item]:
        if isinstance(message, str):
            return [{"type": "Text", "text": message}]
        return [{"type": "Eos"} if message == _END else unpack(message, "Text", "Eos")]

    def begin(self) -> Steps[list[Message]]:
        query, served = self.query, self.stream.served
        opus = choice(query, "format", *_FORMATS).startswith("OggOpus")
        self._opus = OpusWriter(served.sample_rate) if opus else None
        self.stream.open(
            voices=query.getall("voices", []) or [query.get("voice", "")],
            pace=-(number(query, "padding_bonus", -4, 4) or 0),
            temperature=number(query, "temperature"),
            top_k=integer(query, "top_k"),
            cfg_coef=number(query, "cfg_alpha"),
            seed=seed(query),
        )
        yield [pack("Ready")] if self._packed else []

    def receive(self, fields: Any) -> Steps[list[Message]]:
        if fields["type"] == "Text":
            self.stream.say(string(fields, "text"))
        else:
            self.stream.session.finish()
        for output in self.stream.frames():
            messages: list[Message] = [
                pack("Text", text=word.word, start_s=word.start, stop_s=word.end)
                for word in output.words
                if self._packed
            ]
            yield messages + self._audio(output.audio)
        self.ended = fields["type"] == "Eos"

    def _audio(self, pcm: Samples) -> list[Message]:
        if not len(pcm):
            return []
        if self._opus is None:
            if self._packed:
                return [pack("Audio", pcm=pcm.tolist())]
            return [pcm.astype("<f4").tobytes()]
        data = self._opus.write(pcm)
        # A list of numbers, which is how Rust reads and writes bytes.
        return [pack("OggOpus", data=list(data)) if self._packed else data]

    def error(self, refusal: Refusal) -> Message | None:
        return pack("Error", message=str(refusal)) if self._packed else None
