# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The Python face of the C++ runner. It needs neither PyTorch nor the checkpoint."""

import ctypes
import os
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common.bundle import read_manifest
from ..common.errors import MoshiError
from ..common.results import Output, Samples, Scores, Stats, Word
from . import c_api, voices


class Session:
    """One stream through a bundle. One thread at a time may use it.

    `temperature` (0 is greedy) and `top_k` (0 keeps all) apply to text and audio, and
    default to the checkpoint's. `max_tail` is the most, in seconds, that a translation
    goes on after its input. `cfg_coef` is the strength of guidance, and `codebooks`
    asks TTS or the codec for fewer. Audio is mono float at `sample_rate`.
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
        cfg_coef: float | None = None,
        codebooks: int | None = None,
    ) -> None:
        for flag, value, limit in (
            ("--temperature", temperature, 1e30),
            ("--top-k", top_k, 2**31),
            ("--seed", seed, 2**64),
            ("--max-tail", max_tail, 1e30),
            ("--threads", threads, 2**31),
            ("--cfg-coef", cfg_coef, 1e30),
            ("--codebooks", codebooks, 2**31),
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
        if cfg_coef is not None:
            options.cfg_coef = cfg_coef
        options.seed, options.threads = seed, threads or 0
        options.codebooks = codebooks or 0

        self._handle = ctypes.c_void_p()
        self._native.moshi_open(os.fsencode(bundle), options, self._handle)
        self._closer = weakref.finalize(self, self._native.moshi_close, self._handle)
        self._recall: Callable[[], None] | None = None  # stops a Live that has it
        self._info = c_api.Info()
        self._native.moshi_get_info(self._handle, self._info)
        self.task: str = self._info.task.decode()
        self.sample_rate: int = self._info.sample_rate
        self.frame_size: int = self._info.frame_size
        self.output_codebooks: int = self._info.output_codebooks  # 0 with no audio out
        self.has_end_of_turn = bool(self._info.has_end_of_turn)
        self._bundle = Path(bundle)
        if self.task == "synthesis" or self._info.has_prompt:
            # Kept here, because the runner holds only a pointer to it.
            self._tokenizer = _tokenizer(
                self._bundle / read_manifest(bundle)["tokenizer"]
            )
            self._native.moshi_set_tokenizer(self._handle, self._tokenizer, None)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._recall:
            self._recall()
        self._closer()

    def push(self, audio: ArrayLike) -> None:
        """Queues any number of samples; `pull` runs them."""
        pcm = _samples(audio)
        self._native.moshi_push(self._open(), pcm.ctypes.data, len(pcm))

    def push_text(self, text: str) -> None:
        """Queues text to speak, in pieces of any size: a word ends at white space."""
        self._native.moshi_push_text(self._open(), _utf8(text))

    def push_word(self, tokens: ArrayLike, word: str = "") -> None:
        """Queues one word as ids of the bundle's tokenizer.model."""
        ids = np.ascontiguousarray(tokens, np.int32)
        self._native.moshi_push_word(
            self._open(), _utf8(word), ids.ctypes.data, ids.size
        )

    def push_break(self, seconds: float) -> None:
        self._native.moshi_push_break(self._open(), seconds)

    def next_speaker(self) -> None:
        """Gives the text that follows to the other of two voices."""
        self._native.moshi_next_speaker(self._open())

    def set_voice(self, *names: str | Path) -> None:
        """Files, or names in kyutai/tts-voices: one a speaker. Starts a new stream."""
        if self._info.voice != c_api.VOICE_AUDIO:
            suffix = read_manifest(self._bundle).get("voice", {}).get("suffix")
            found = [voices.find_embedding(n, suffix) if suffix else n for n in names]
            paths = (ctypes.c_char_p * len(found))(*map(os.fsencode, found))
            self._native.moshi_set_voice_files(self._open(), paths, len(paths))
        elif len(names) != 1:
            raise MoshiError(f"this bundle takes one voice, not {len(names)}")
        else:
            level = bool(self._info.has_prompt)
            self.set_voice_audio(
                voices.load_recording(names[0], self.sample_rate, level)
            )

    def set_voice_audio(self, audio: ArrayLike) -> None:
        """A recording to imitate, as it is. Starts a new stream."""
        pcm = _samples(audio)
        self._native.moshi_set_voice_audio(self._open(), pcm.ctypes.data, len(pcm))

    def set_prompt(self, text: str) -> None:
        """PersonaPlex's role. Starts a new stream."""
        self._native.moshi_set_prompt(self._open(), _utf8(text), None, 0)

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
                output.words.append(
                    Word(raw.word.decode(), raw.word_start, raw.word_end)
                )
            if raw.end_of_turn >= 0:
                output.end_of_turn.append(round(raw.end_of_turn, 6))
            if raw.input_codes:
                output.input_codes.append(raw.input_codes[: self._info.input_codebooks])
            if raw.tokens:
                output.frames.append(raw.tokens[: 1 + self._info.output_codebooks])
            yield output

    def stream(self, chunks: Iterable[ArrayLike | str]) -> Iterator[Output]:
        """Pushes each chunk and then finishes, yielding the output as it is made."""
        for chunk in chunks:
            if isinstance(chunk, str):
                self.push_text(chunk)
            else:
                self.push(chunk)
            yield from self.pull()
        self.finish()
        yield from self.pull()

    def run(self, audio: ArrayLike | str) -> Output:
        """A whole clip, or a whole text to speak, from a fresh start."""
        self.reset()
        return Output.join(self.stream([audio]))

    def reset(self) -> None:
        """Starts a new stream, with the same seed, voice and prompt."""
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
        heard = 0 if self.task == "synthesis" else info.input_codebooks
        codes = _tokens("input_codes", input_codes, heard)
        forced = _tokens("chosen", chosen, 1 + info.output_codebooks)
        logits = np.empty(
            info.text_logits + info.output_codebooks * info.card, np.float32
        )
        hidden = np.empty(info.dim, np.float32)
        arrays = (codes, forced, logits, hidden)
        self._native.moshi_score(self._open(), *(array.ctypes.data for array in arrays))
        text, audio = np.split(logits, [info.text_logits])
        return Scores(text, audio.reshape(-1, info.card), hidden)

    def _open(self) -> ctypes.c_void_p:
        if not self._closer.alive:
            raise MoshiError("the session is closed")
        if self._recall:
            raise MoshiError("the session is live; stop its Live first")
        return self._handle


def _tokenizer(path: Path) -> Any:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(path.read_bytes())
    except (OSError, RuntimeError) as error:
        raise MoshiError(
            f"{path} is missing or damaged; copy the whole bundle"
        ) from error

    def encode(_: Any, text: bytes, tokens: Any, capacity: int) -> int:
        # macOS can give an accent as a character of its own, unlike the training text.
        ids = processor.encode(unicodedata.normalize("NFC", text.decode()))
        for index, token in enumerate(ids[:capacity]):
            tokens[index] = token
        return len(ids)

    return c_api.Tokenizer(encode)


def _utf8(text: str) -> bytes:
    return text.replace("\0", " ").replace("\ufeff", "").encode(errors="replace")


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
