# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""/api/chat, the protocol of `moshi.server`: a byte for the kind, then the payload."""

from .catalog import Served
from .opus import OpusReader, OpusWriter
from .refusal import Refusal, integer, number
from .sockets import Message, Protocol
from .stream import Steps

_HANDSHAKE, _AUDIO, _TEXT, _ERROR = b"\0", b"\1", b"\2", b"\5"
_END_TURN = b"\3\1"


class Chat(Protocol):
    tasks = ("translation", "dialogue")

    def begin(self, served: Served) -> Steps[list[Message]]:
        query = self.query
        # One generator samples both. PersonaPlex's client sends -1 for no seed.
        seeds = [
            integer(query, name, -1, 2**64 - 1)
            for name in ("seed", "text_seed", "audio_seed")
        ]
        self.stream.open(
            served,
            voices=[query.get("voice_prompt", "")],
            prompt=query.get("text_prompt", "") if "prompt" in served.manifest else "",
            temperature=number(query, "audio_temperature"),
            text_temperature=number(query, "text_temperature"),
            top_k=integer(query, "audio_topk"),
            text_top_k=integer(query, "text_topk"),
            cfg_coef=number(query, "cfg_alpha"),
            seed=next((seed for seed in seeds if seed not in (None, -1)), None),
        )
        self._reader = OpusReader(served.sample_rate)
        self._writer = OpusWriter(served.sample_rate)
        yield from self._answer()  # a persona's voice and role come first
        yield [_HANDSHAKE]

    def receive(self, message: Message) -> Steps[list[Message]]:
        """Other kinds are dropped, as the protocol asks."""
        if isinstance(message, bytes) and message.startswith(_AUDIO):
            for pcm in self._reader.read(message[1:]):
                self.stream.hear(pcm)
                yield from self._answer()
        elif message == _END_TURN and self.stream.served.task == "translation":
            self.stream.session.finish()
            yield from self._answer()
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
