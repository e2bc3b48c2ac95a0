# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Audio files in and out, a block at a time. docs/audio.md has the forms accepted."""

import logging
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
import soxr

from .errors import MoshiError
from .files import input_name, open_input, whole_file
from .limits import LOUDEST
from .results import Samples

# FFmpeg also reads playlists, which name other files and hosts, so it gets a list.
_CONTAINERS = "wav,w64,aiff,caf,au,flac,mp3,ogg,mov,aac,matroska,amr,asf"
_RATES = range(1_000, 1_000_001)

_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_UNKNOWN_LENGTH = 2**32 - 1


class Audio:
    """The blocks of an open file's first sound track, mixed to mono and resampled."""

    def __init__(
        self,
        file: "av.container.InputContainer",
        magic: bytes,
        name: str,
        sample_rate: int,
    ) -> None:
        if not file.streams.audio or not file.streams.audio[0].codec_context:
            raise MoshiError(f"{name} has no sound track that can be decoded")
        self._file, self._name, self.sample_rate = file, name, sample_rate
        self._decoder = found = file.streams.audio[0].codec_context
        # The two kinds of WAV file that FFmpeg would read as noise.
        if found.name == "pcm_f24le":
            raise MoshiError(
                f"{name} has 24-bit samples in 32 bits, and does not say in which; "
                "save it with 16 or 32 bits"
            )
        if magic == b"RIFX" and found.name.endswith("le"):
            swapped: Any = av.CodecContext.create(f"{found.name[:-2]}be", "r")
            swapped.sample_rate, swapped.layout = found.sample_rate, found.layout
            self._decoder = swapped
        # As the header has it, so only good for showing progress.
        self.seconds = file.duration and max(0, file.duration / av.time_base)

    def __iter__(self) -> Iterator[Samples]:
        # Files that were joined end to end may change their rate.
        for rate, frames in groupby(self._frames(), lambda frame: frame.sample_rate):
            if rate not in _RATES:
                raise MoshiError(
                    f"{self._name} is at {rate} Hz, and the limits are "
                    f"{_RATES[0]} and {_RATES[-1]}"
                )
            if rate == self.sample_rate:
                yield from map(_mono, frames)
            else:
                resampler = soxr.ResampleStream(rate, self.sample_rate, 1)
                yield from map(resampler.resample_chunk, map(_mono, frames))
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def _frames(self) -> Iterator[av.AudioFrame]:
        """Goes on past a damaged packet, as players do, and says so at the end."""
        seconds, damaged_at = 0.0, None
        try:
            for packet in self._file.demux(self._file.streams.audio[0]):
                try:
                    frames = self._decoder.decode(packet)
                except av.FFmpegError:
                    frames = []
                    damaged_at = seconds if damaged_at is None else damaged_at
                for frame in frames:
                    seconds += frame.samples / max(1, frame.sample_rate)
                    yield frame
        except (av.FFmpegError, OSError) as error:
            raise MoshiError(
                f"cannot read {self._name} past {seconds:.1f} s: {error.strerror}"
            ) from error
        if damaged_at is not None and not seconds:
            raise MoshiError(f"{self._name} is damaged: none of it can be decoded")
        if damaged_at is not None:
            logging.getLogger(__name__).warning(
                "%s is damaged at %.1f s; what could not be decoded was left out.",
                self._name,
                damaged_at,
            )


def _mono(frame: av.AudioFrame) -> Samples:
    # PyAV has no array for 64-bit integers, and version 17 reads past the eighth plane.
    planes = frame.layout.nb_channels if frame.format.is_planar else 1
    if planes >= 8 or frame.format.name.startswith("s64"):
        (frame,) = av.AudioResampler("flt").resample(frame)
    stored = frame.to_ndarray()
    tracks = stored if frame.format.is_planar else stored.reshape(frame.samples, -1).T
    if stored.dtype.kind == "f":
        # One NaN or overflow would spread through the resampler's whole filter.
        scaled = np.where(np.isfinite(tracks), tracks, 0).clip(-LOUDEST, LOUDEST)
    else:
        scaled = tracks / 2.0 ** (8 * stored.itemsize - 1) - (stored.dtype.kind == "u")
    return scaled.astype(np.float32).mean(0)


def load_audio(path: str | Path, sample_rate: int = 24000) -> Samples:
    """A whole file as mono float samples at `sample_rate`."""
    with open_audio(path, sample_rate) as blocks:
        return np.concatenate([np.zeros(0, np.float32), *blocks])


@contextmanager
def open_audio(path: str | Path, sample_rate: int) -> Iterator[Audio]:
    """Opens a file, or stdin for "-"."""
    name = input_name(path)
    with open_input(path, seekable=True) as raw:
        if not (magic := os.pread(raw.fileno(), 4, 0)):
            raise MoshiError(f"{name} is empty (0 bytes), so it is not audio")
        try:
            # By descriptor, so that the contents pick the format and not the name.
            file = av.open(
                "fd:",
                "r",
                container_options={
                    "fd": str(raw.fileno()),
                    "format_whitelist": _CONTAINERS,
                    "protocol_whitelist": "fd",
                    "max_size": "16384",  # of a WAV file's packets
                },
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            raise MoshiError(
                f"{name} is cut short, or is not WAV, FLAC, MP3, Ogg, Opus, AIFF or m4a "
                "audio; copy it again, or convert it: ffmpeg -i IN OUT.wav"
            ) from error
        with file:
            yield Audio(file, magic, name, sample_rate)


@contextmanager
def create_wav(
    path: str | Path, sample_rate: int
) -> Iterator[Callable[[Samples], None]]:
    """Gives a function that appends samples to a 16-bit mono WAV file."""
    with whole_file(path) as file:
        # The header is written again at the end, with the length.
        if path == "-" or not file.seekable() or "a" in file.mode:
            raise MoshiError(
                f"a WAV output must be a file, not {path}; moshi_runner writes to pipes"
            )
        file.write(wav_header(sample_rate, _UNKNOWN_LENGTH))

        def write(pcm: Samples) -> None:
            scaled = np.rint(np.clip(pcm * 32768, -32768, 32767))
            file.write(scaled.astype("<i2").tobytes())

        yield write
        length = file.tell() - _WAV_HEADER.size
        file.seek(0)
        file.write(wav_header(sample_rate, length))


def wav_header(sample_rate: int, length: int) -> bytes:
    """Past 4 GB, which is 24 hours, the length is unknown. `wave` would fail there."""
    whole, data = (min(length + extra, _UNKNOWN_LENGTH) for extra in (36, 0))
    mono_16_bit = (1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return _WAV_HEADER.pack(
        b"RIFF", whole, b"WAVEfmt ", 16, *mono_16_bit, b"data", data
    )
