# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The Python face of the C++ runner. It needs neither PyTorch nor the checkpoint."""

import ctypes
import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import c_api
from .errors import MoshiError

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Word:
    word: str
    start: float  # in seconds of output


@dataclass
class Output:
    """What a stretch of input gave: one frame's worth, or a whole run's."""

    audio: Samples = field(default_factory=lambda: np.zeros(0, np.float32))
    text: str = ""
    words: list[Word] = field(default_factory=list)  # each once it is complete
    input_codes: list[list[int]] = field(default_factory=list)
    frames: list[list[int]] = field(default_factory=list)  # text token, then codes

    @classmethod
    def join(cls, parts: Iterable["Output"]) -> "Output":
        whole = cls()
        audio, text = [whole.audio], []
        for part in parts:
            audio.append(part.audio)
            text.append(part.text)
            whole.words += part.words
            whole.input_codes += part.input_codes
            whole.frames += part.frames
        whole.audio, whole.text = np.concatenate(audio), "".join(text)
        return whole

    def to_json(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "words": [asdict(word) for word in self.words],
            "input_codes": self.input_codes,
            "frames": self.frames,
        }


@dataclass(frozen=True)
class Stats:
    frames: int
    mean_ms: dict[str, float]  # a frame: encode, temporal, depth, decode, total
    worst_frame_ms: float
    load_ms: float
    tail_capped: bool  # `max_tail` ended the stream, and not the model


@dataclass(frozen=True)
class Scores:
    text_logits: Samples  # [text_card]
    audio_logits: Samples  # [output_codebooks, card]
    hidden: Samples  # [dim], the temporal transformer's output


class Session:
    """One stream through a bundle. One thread at a time may use it.

    `temperature` (0 is greedy) and `top_k` (0 keeps all) apply to text and audio, and
    default to the checkpoint's. `max_tail` is the most, in seconds, that a translation
    goes on after its input. Audio is mono float at `sample_rate`.
    """

    def __init__(
        self,
        bundle: str | Path,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        seed: int = 0,
        max_tail: float | None = None,
        threads: int | None = None,
    ) -> None:
        for flag, value, limit in (
            ("--temperature", temperature, 1e30),
            ("--top-k", top_k, 2**31),
            ("--seed", seed, 2**64),
            ("--max-tail", max_tail, 1e30),
            ("--threads", threads, 2**31),
        ):
            if value is not None and not 0 <= value < limit:
                problem = "is too large" if value > 0 else "must be 0 or more"
                raise MoshiError(f"{flag} {problem}: {value}")
        self._native = c_api.library()
        options = self._native.moshi_default_options()
        if temperature is not None:
            options.temperature = options.text_temperature = temperature
        if top_k is not None:
            options.top_k = options.text_top_k = top_k
        if max_tail is not None:
            options.max_tail_seconds = max_tail
        options.seed, options.threads = seed, threads or 0

        self._handle = ctypes.c_void_p()
        self._native.moshi_open(os.fsencode(bundle), options, self._handle)
        self._closer = weakref.finalize(self, self._native.moshi_close, self._handle)
        self._info = c_api.Info()
        self._native.moshi_get_info(self._handle, self._info)
        self.task: str = self._info.task.decode()
        self.sample_rate: int = self._info.sample_rate
        self.frame_size: int = self._info.frame_size

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()

    def push(self, audio: ArrayLike) -> None:
        """Queues any number of samples; `pull` runs them."""
        pcm = _samples(audio)
        self._native.moshi_push(self._open(), pcm.ctypes.data, len(pcm))

    def finish(self) -> None:
        """Ends the input; `pull` then gives the rest."""
        self._native.moshi_finish(self._open())

    def pull(self) -> Iterator[Output]:
        """Runs the frames that are ready, and yields each as it is made."""
        raw = c_api.Output()
        while True:
            pcm = np.empty(self.frame_size, np.float32)
            if (
                self._native.moshi_pull(self._open(), pcm.ctypes.data, len(pcm), raw)
                != c_api.OK
            ):
                return
            output = Output(pcm[: raw.samples], raw.text.decode())
            if raw.word:
                output.words.append(Word(raw.word.decode(), raw.word_start))
            if raw.input_codes:
                output.input_codes.append(raw.input_codes[: self._info.input_codebooks])
            if raw.tokens:
                output.frames.append(raw.tokens[: 1 + self._info.output_codebooks])
            yield output

    def stream(self, chunks: Iterable[ArrayLike]) -> Iterator[Output]:
        """Pushes each chunk and then finishes, yielding the output as it is made."""
        for chunk in chunks:
            self.push(chunk)
            yield from self.pull()
        self.finish()
        yield from self.pull()

    def run(self, audio: ArrayLike) -> Output:
        """A whole clip, from a fresh start."""
        self.reset()
        return Output.join(self.stream([audio]))

    def reset(self) -> None:
        """Returns to the state of a new session, the seed included."""
        self._native.moshi_reset(self._open())

    def stats(self) -> Stats:
        raw = c_api.Stats()
        self._native.moshi_get_stats(self._open(), raw)
        means = {s: getattr(raw.sum, s) / max(raw.frames, 1) for s in c_api.STAGES}
        return Stats(
            raw.frames, means, raw.worst_frame_ms, raw.load_ms, bool(raw.tail_capped)
        )

    def encode(self, frame: ArrayLike) -> list[int]:
        """The encoder alone, on one frame. It advances the stream's state."""
        pcm = _sized("frame", _samples(frame), self.frame_size)
        codes = np.empty(self._info.input_codebooks, np.int32)
        self._native.moshi_encode(self._open(), pcm.ctypes.data, codes.ctypes.data)
        return codes.tolist()

    def decode(self, codes: ArrayLike) -> Samples:
        """The decoder alone, on one frame. It advances the stream's state."""
        given = _tokens("codes", codes, self._info.output_codebooks)
        pcm = np.empty(self.frame_size, np.float32)
        self._native.moshi_decode(self._open(), given.ctypes.data, pcm.ctypes.data)
        return pcm

    def score(self, input_codes: ArrayLike, chosen: ArrayLike) -> Scores:
        """One step of the language model, made to pick `chosen` (text, then codes)."""
        info = self._info
        codes = _tokens("input_codes", input_codes, info.input_codebooks)
        forced = _tokens("chosen", chosen, 1 + info.output_codebooks)
        logits = np.empty(
            info.text_card + info.output_codebooks * info.card, np.float32
        )
        hidden = np.empty(info.dim, np.float32)
        arrays = (codes, forced, logits, hidden)
        self._native.moshi_score(self._open(), *(array.ctypes.data for array in arrays))
        text, audio = np.split(logits, [info.text_card])
        return Scores(text, audio.reshape(-1, info.card), hidden)

    def _open(self) -> ctypes.c_void_p:
        if not self._closer.alive:
            raise MoshiError("the session is closed")
        return self._handle


def _samples(audio: ArrayLike) -> Samples:
    array = np.asarray(audio)
    if array.ndim != 1 or array.dtype.kind != "f":
        raise MoshiError(
            "audio must be a flat array of mono float samples, "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    return np.ascontiguousarray(array, np.float32)


def _tokens(name: str, values: ArrayLike, count: int) -> NDArray[np.int32]:
    return _sized(name, np.ascontiguousarray(values, np.int32), count)


def _sized(name: str, array: NDArray[Any], count: int) -> NDArray[Any]:
    if array.shape != (count,):
        raise MoshiError(f"{name} must hold {count} values, not {list(array.shape)}")
    return array
