# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A session in real time: runner/include/moshi_live.h, for Python."""

import ctypes
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_double, c_float, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.errors import MoshiError
from ..common.results import Samples
from . import c_api
from .session import Session, _samples, _utf8

_KINDS = {1: "text", 2: "word", 3: "end_of_turn", 4: "end"}


@dataclass(frozen=True)
class LiveEvent:
    kind: str  # "text", "word", "end_of_turn" or "end"
    text: str
    start: float  # in seconds
    end: float


@dataclass(frozen=True)
class LiveStats:
    frames: int
    last_frame_ms: float
    mean_frame_ms: float
    worst_frame_ms: float
    lag_ms: float  # input that is waiting for the model
    buffered_ms: float  # output that is waiting for the reader
    played_seconds: float
    underruns: int
    dropped_input_frames: int
    dropped_output_frames: int
    dropped_events: int
    end_of_turn: float  # -1 if not known
    tail_capped: bool


class Live:
    """Runs `session` on a worker thread, which has it until `stop`.

    `write`, `read` and `events` may each be used by one thread at a time, and the
    rest by any. docs/live.md gives the options, and the policy for a slow machine.
    """

    def __init__(
        self,
        session: Session,
        *,
        jitter_ms: int | None = None,
        max_lag_ms: int | None = None,
        end_of_turn_threshold: float | None = None,
        discard_audio: bool = False,
    ) -> None:
        self._native = native = _library()
        options = native.moshi_live_default_options()
        for name, value in (("jitter_ms", jitter_ms), ("max_lag_ms", max_lag_ms)):
            if value is not None:
                # ctypes would wrap a large value around, into the range.
                setattr(options, name, int(min(max(value, -1), 2**31 - 1)))
        if end_of_turn_threshold is not None:
            options.end_of_turn_threshold = end_of_turn_threshold
        options.discard_audio = discard_audio

        self._handle = c_void_p()
        native.moshi_live_start(session._open(), options, self._handle)
        self._stop = session._recall = partial(_give_back, self._handle, session)
        # Freed only with this object, so that a late audio callback is harmless.
        weakref.finalize(self, _free, self._handle, session)

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def write(self, audio: ArrayLike) -> int:
        """Queues input without waiting, and returns how many samples it took."""
        pcm = _samples(audio)
        return self._native.moshi_live_write(self._handle, pcm.ctypes.data, len(pcm))

    def read(self, count: int) -> Samples:
        """At most `count` samples, without waiting. Play silence for the rest."""
        pcm = np.empty(count, np.float32)
        return pcm[: self._native.moshi_live_read(self._handle, pcm.ctypes.data, count)]

    def push_text(self, text: str) -> None:
        self._native.moshi_live_push_text(self._handle, _utf8(text))

    def next_speaker(self) -> None:
        self._native.moshi_live_next_speaker(self._handle)

    def finish(self) -> None:
        """Ends the input. Go on reading until the event "end"."""
        self._native.moshi_live_finish(self._handle)

    def events(self) -> Iterator[LiveEvent]:
        """Those that are waiting. Raises MoshiError if the worker has failed."""
        raw = _Event()
        while self._native.moshi_live_poll(self._handle, raw):
            text = raw.text.decode(errors="replace")
            if raw.status < 0:
                raise MoshiError(text)
            yield LiveEvent(_KINDS[raw.type], text, raw.start, raw.end)

    def stats(self) -> LiveStats:
        raw = _Stats()
        self._native.moshi_live_get_stats(self._handle, raw)
        values = {name: getattr(raw, name) for name, *_ in raw._fields_}
        return LiveStats(**values | {"tail_capped": bool(raw.tail_capped)})

    def stop(self) -> None:
        """Waits for the frame in progress, and gives the session back."""
        self._stop()


def _give_back(handle: c_void_p, session: Session) -> None:
    _library().moshi_live_stop(handle)
    # Another Live may have the session by now.
    if isinstance(session._recall, partial) and session._recall.args[0] is handle:
        session._recall = None


def _free(handle: c_void_p, session: Session) -> None:
    _give_back(handle, session)
    # At exit, a callback can outlast this. The library takes a null handle.
    freed, handle.value = handle.value, None
    _library().moshi_live_close(freed)


class _Options(ctypes.Structure):
    _fields_ = [
        ("jitter_ms", c_int32),
        ("max_lag_ms", c_int32),
        ("end_of_turn_threshold", c_float),
        ("discard_audio", c_int32),
    ]


class _Event(ctypes.Structure):
    _fields_ = [
        ("type", c_int32),
        ("status", c_int32),
        ("text", c_char_p),
        ("start", c_double),
        ("end", c_double),
    ]


class _Stats(ctypes.Structure):
    _fields_ = [
        ("frames", c_int64),
        ("last_frame_ms", c_double),
        ("mean_frame_ms", c_double),
        ("worst_frame_ms", c_double),
        ("lag_ms", c_double),
        ("buffered_ms", c_double),
        ("played_seconds", c_double),
        ("underruns", c_int64),
        ("dropped_input_frames", c_int64),
        ("dropped_output_frames", c_int64),
        ("dropped_events", c_int64),
        ("end_of_turn", c_float),
        ("tail_capped", c_int32),
    ]


@cache
def _library() -> ctypes.CDLL:
    native = c_api.library()
    status = ctypes.c_int
    signatures: dict[str, list[Any]] = {  # the result, then the arguments
        "default_options": [_Options],
        "start": [status, c_void_p, POINTER(_Options), POINTER(c_void_p)],
        "write": [ctypes.c_size_t, c_void_p, c_void_p, ctypes.c_size_t],
        "read": [ctypes.c_size_t, c_void_p, c_void_p, ctypes.c_size_t],
        "push_text": [status, c_void_p, c_char_p],
        "next_speaker": [status, c_void_p],
        "finish": [status, c_void_p],
        "poll": [c_int32, c_void_p, POINTER(_Event)],
        "get_stats": [status, c_void_p, POINTER(_Stats)],
        "stop": [None, c_void_p],
        "close": [None, c_void_p],
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(native, f"moshi_live_{name}")
        function.restype, function.argtypes = result, arguments
        if result is status:
            function.errcheck = native.moshi_open.errcheck
    return native
