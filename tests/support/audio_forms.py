# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Writes a clip as recorders, editors and pipes do. Each writer returns the bytes."""

import io
import os
import struct
import sys
import threading
from contextlib import contextmanager

import av
import numpy as np
import soundfile
import soxr

from testbed.speech import RATE


def tracks(pcm, rate, channels):
    return np.repeat(soxr.resample(pcm, RATE, rate)[:, None], channels, 1)


def by_libsndfile(pcm, container, subtype, rate=RATE, channels=1, endian=None):
    file = io.BytesIO()
    samples = tracks(pcm, rate, channels) if pcm.ndim == 1 else pcm
    soundfile.write(file, samples, rate, subtype, endian, container)
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def by_ffmpeg(pcm, container, codec, rate, layout="mono", piped=False, **options):
    """With `piped`, the writer cannot go back to put the length in the header."""
    file = Pipe() if piped else io.BytesIO()
    samples = tracks(pcm, rate, av.AudioLayout(layout).nb_channels)
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.pts = rate, 0
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, options, layout=layout)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def chunk(tag, body, size=None):
    length = struct.pack("<I", len(body) if size is None else size)
    return tag + length + body + bytes(len(body) % 2)


def by_hand(pcm, before=b"", after=b"", whole=None, size=None, **fields):
    """A 16-bit WAV file, with other chunks, other lengths or other `fmt ` fields."""
    fields = (
        dict(tag=1, channels=1, rate=RATE, speed=2 * RATE, step=2, bits=16) | fields
    )
    layout = chunk(b"fmt ", struct.pack("<HHIIHH", *fields.values()))
    data = chunk(b"data", np.rint(pcm * 32767).astype("<i2").tobytes(), size)
    return chunk(b"RIFF", b"WAVE" + before + layout + before + data + after, whole)


TAGS = chunk(b"LIST", b"INFO" + chunk(b"INAM", "Été".encode("latin-1")))
_OTHERS = chunk(b"JUNK", bytes(70_001)) + chunk(b"bext", 603 * b"x") + TAGS
_ID3 = b"ID3\3\0\0" + bytes([0, 8, 0, 0]) + bytes(8 << 14)  # as large as cover art


def _form(writer, *arguments, **options):
    return lambda pcm: writer(pcm, *arguments, **options)


def _wide(pcm):
    """64-bit integers, written as four times as many 16-bit ones."""
    parts = np.stack([*3 * [np.zeros_like(pcm)], pcm], 1).ravel()
    return by_hand(parts, speed=8 * RATE, step=8, bits=64)


# What moshi_runner reads too.
PCM_WAV = {
    **{
        f"{subtype}.wav": _form(by_libsndfile, "WAV", subtype)
        for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
    },
    "PCM_64.wav": _wide,
    "20 bits in 24.wav": lambda pcm: by_libsndfile(pcm, "WAV", "PCM_24").replace(
        b"\3\0\x18\0", b"\3\0\x14\0", 1
    ),
    "extensible.wav": _form(by_libsndfile, "WAVEX", "PCM_24", channels=6),
    "extensible float.wav": _form(by_libsndfile, "WAVEX", "FLOAT", channels=2),
    "70 channels.wav": _form(by_libsndfile, "WAV", "PCM_16", channels=70),
    "big-endian.wav": _form(by_libsndfile, "WAV", "PCM_16", endian="BIG"),
    "RF64.wav": lambda pcm: by_libsndfile(pcm, "RF64", "PCM_16") + TAGS,
    "BW64.wav": lambda pcm: b"BW64" + by_libsndfile(pcm, "RF64", "PCM_24")[4:],
    "extra chunks.wav": _form(by_hand, _OTHERS, _OTHERS),
    "piped from ffmpeg.wav": _form(by_ffmpeg, "wav", "pcm_s16le", RATE, piped=True),
    "piped from sox.wav": _form(by_hand, whole=0x7FFFF024, size=0x7FFFF000),
    "piped from arecord.wav": _form(by_hand, whole=0x80000024, size=0x80000000),
    "never closed.wav": _form(by_hand, whole=36, size=0),
    "no lengths.wav": _form(by_hand, whole=0, size=0),
}

OTHER = {
    **{
        f"{rate} Hz.wav": _form(by_libsndfile, "WAV", "PCM_16", rate, 2)
        for rate in (16000, 22050, 44100, 192000)
    },
    "mu-law.wav": _form(by_libsndfile, "WAV", "ULAW"),
    "A-law.wav": _form(by_libsndfile, "WAVEX", "ALAW"),
    "ADPCM.wav": _form(by_libsndfile, "WAV", "IMA_ADPCM"),
    "clip.w64": _form(by_libsndfile, "W64", "PCM_16"),
    "clip.flac": _form(by_libsndfile, "FLAC", "PCM_24", 48000, 2),
    "piped.flac": _form(by_ffmpeg, "flac", "flac", 44100, piped=True),
    "clip.aiff": _form(by_libsndfile, "AIFF", "PCM_16", 44100, 2),
    "clip.aifc": _form(by_libsndfile, "AIFF", "FLOAT"),
    "clip.caf": _form(by_libsndfile, "CAF", "PCM_16"),
    "clip.au": _form(by_libsndfile, "AU", "PCM_16"),
    "clip.mp3": _form(by_libsndfile, "MP3", "MPEG_LAYER_III", 44100, 2),
    "piped, with a cover.mp3": lambda pcm: (
        _ID3 + by_ffmpeg(pcm, "mp3", "libmp3lame", 44100, piped=True, abr="1", b="96k")
    ),
    "clip.ogg": _form(by_libsndfile, "OGG", "VORBIS", 44100, 2),
    "clip.opus": _form(by_libsndfile, "OGG", "OPUS", 48000),
    "browser.webm": _form(by_ffmpeg, "webm", "libopus", 48000, piped=True),
    "voice memo.m4a": _form(by_ffmpeg, "ipod", "aac", 48000, b="64k"),
    "lossless.m4a": _form(by_ffmpeg, "ipod", "alac", 44100, "stereo"),
    "surround.mp4": _form(by_ffmpeg, "mp4", "aac", RATE, "7.1", aac_coder="fast"),
    "clip.aac": _form(by_ffmpeg, "adts", "aac", 32000, b="64k"),
    "broadcast.ts": _form(by_ffmpeg, "mpegts", "mp2", 48000, b="128k"),
    "clip.avi": _form(by_ffmpeg, "avi", "libmp3lame", 44100, b="96k"),
    "clip.flv": _form(by_ffmpeg, "flv", "aac", 44100, b="96k"),
    "clip.wv": _form(by_ffmpeg, "wv", "wavpack", 44100),
    "clip.ac3": _form(by_ffmpeg, "ac3", "ac3", 48000, b="128k"),
    "clip.wma": _form(by_ffmpeg, "asf", "wmav2", 44100, b="96k"),
}


@contextmanager
def piped(monkeypatch, data):
    """Makes stdin a real pipe."""
    read, write = os.pipe()

    def feed():
        with open(write, "wb") as end:
            end.write(data)

    threading.Thread(target=feed).start()
    with open(read) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield "-"
