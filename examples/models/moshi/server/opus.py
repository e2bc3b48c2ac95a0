# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Ogg Opus, a frame at a time.

The codec is PyAV's libopus. The pages are made here, since FFmpeg's own Ogg reader
blocks for input, and its writer holds a page back.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..common.results import Samples
from .refusal import Refusal
from .settings import MAX_MESSAGE_BYTES

_RATE = 48000  # of positions in the stream, and of what FFmpeg decodes
# RFC 3533: the mark and version, flags, position, serial, index, CRC and segments.
_PAGE = struct.Struct("<5sBqIIIB")
_MARK, _FIRST_PAGE, _FULL_SEGMENT = b"OggS\0", 2, 255
_HEAD, _TAGS = b"OpusHead", b"OpusTags"
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_BIT_RATE, _TAPS = 48_000, 95


def _crc(page: bytes) -> int:
    """Ogg's is zlib's with the bits in the other order, and nothing inverted."""
    crc = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(crc.to_bytes(4, "little").translate(_MIRRORED), "big")


def _step(sample_rate: int) -> int:
    if sample_rate not in (8000, 12000, 16000, 24000, _RATE):
        raise Refusal(f"Opus cannot carry this bundle's rate of {sample_rate} Hz")
    return _RATE // sample_rate


class OpusWriter:
    def __init__(self, sample_rate: int) -> None:
        self._rate, self._step = sample_rate, _step(sample_rate)
        self._codec: Any = av.CodecContext.create("libopus", "w")
        self._codec.sample_rate, self._codec.bit_rate = sample_rate, _BIT_RATE
        self._codec.format, self._codec.layout = "flt", "mono"
        self._codec.options = {"compression_level": "2"}  # of 10: time before bits
        self._codec.open()
        self._pages = self._samples = self._position = 0

    def write(self, pcm: Samples) -> bytes:
        """A page for each packet: some clients decode no more of one."""
        pages = b""
        if not self._pages:
            pages = self._page(self._codec.extradata) + self._page(_TAGS + bytes(8))
        frame = av.AudioFrame.from_ndarray(pcm[None], "flt", "mono")
        frame.sample_rate, frame.pts = self._rate, self._samples
        self._samples += len(pcm)
        for packet in self._codec.encode(frame):
            self._position += self._codec.frame_size * self._step
            pages += self._page(bytes(packet))
        return pages

    def _page(self, packet: bytes) -> bytes:
        full, rest = divmod(len(packet), _FULL_SEGMENT)
        lacing = bytes(full * [_FULL_SEGMENT] + [rest])
        body = lacing + packet
        flags = 0 if self._pages else _FIRST_PAGE
        fields = (_MARK, flags, self._position, 1, self._pages)
        self._pages += 1
        crc = _crc(_PAGE.pack(*fields, 0, len(lacing)) + body)
        return _PAGE.pack(*fields, crc, len(lacing)) + body


class OpusReader:
    def __init__(self, sample_rate: int) -> None:
        self._step = _step(sample_rate)
        self._codec: Any = av.CodecContext.create("libopus", "r")
        self._codec.layout = "mono"  # libopus mixes stereo down
        self._codec.options = {"request_sample_fmt": "flt"}
        self._bytes, self._packet, self._begun = bytearray(), b"", False
        # A resampler would keep a few samples, and so make each frame wait for the next.
        taps = np.sinc((np.arange(_TAPS) - _TAPS // 2) / self._step)
        taps *= np.kaiser(_TAPS, 8)
        self._taps = (taps / taps.sum()).astype(np.float32)
        self._past = np.zeros(_TAPS - 1, np.float32)

    def read(self, data: bytes) -> Iterator[Samples]:
        """Takes the stream in pieces of any size, and gives each page's samples."""
        for packets in self._pages(data):
            parts = [pcm for packet in packets for pcm in self._decode(packet)]
            if parts:
                pcm = np.concatenate([self._past, *parts])
                self._past = pcm[1 - _TAPS :]
                windows = sliding_window_view(pcm, _TAPS)[1 % self._step :: self._step]
                yield np.einsum("wt,t->w", windows, self._taps)

    def _decode(self, packet: bytes) -> list[Samples]:
        self._begun |= packet.startswith(_HEAD)
        if not self._begun:
            raise Refusal("the audio is not Ogg Opus: it has no OpusHead")
        if not packet or packet.startswith((_HEAD, _TAGS)):
            return []
        try:
            frames = self._codec.decode(av.Packet(packet))
        except av.FFmpegError:
            raise Refusal("the audio has a damaged Opus packet") from None
        return [np.frombuffer(f.planes[0], np.float32, f.samples) for f in frames]

    def _pages(self, data: bytes) -> Iterator[list[bytes]]:
        """The packets that end on each."""
        held = self._bytes
        held += data
        while len(held) >= _PAGE.size:
            if not held.startswith(_MARK) or len(self._packet) > MAX_MESSAGE_BYTES:
                raise Refusal("the audio is not Ogg Opus")
            _, _, position, *_, segments = _PAGE.unpack_from(held)
            at = _PAGE.size + segments
            lacing, packets = held[_PAGE.size : at], []
            if len(held) < at + sum(lacing):
                return
            for size in lacing:
                self._packet += held[at : at + size]
                at += size
                if size < _FULL_SEGMENT:
                    packets.append(self._packet)
                    self._packet = b""
            del held[:at]
            # fujielab-moshi-client states 255 bytes for a longer packet, which is the
            # rest of its message. A real page of that size never has a position.
            if list(lacing) == [_FULL_SEGMENT] and position != -1:
                packets, self._packet = [self._packet + held], b""
                held.clear()
            yield packets
