# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The embedded clip in files with a clock, tracks or links, and where its words are."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

from testbed.speech import RATE

from . import audio_forms as forms

TIMES = np.array([1.04, 1.84, 2.48, 3.28, 4.16, 4.96])


def film(*tracks, container="matroska", codec="pcm_s16le", default=0):
    """Each track is a list of (seconds, samples). A picture starts the film at 0."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        video = output.add_stream("mpeg4", 1, width=16, height=16)
        streams = [output.add_stream(codec, RATE, layout="mono") for _ in tracks]
        for index, stream in enumerate(streams):
            stream.metadata["language"] = ["eng", "fre"][index]
            stream.disposition = int(index == default)
        picture = av.VideoFrame(16, 16, "yuv420p")
        output.mux([*video.encode(picture), *video.encode(None)])
        for stream, takes in zip(streams, tracks, strict=True):
            size = stream.codec_context.frame_size or 480
            for seconds, pcm in takes:
                for at in range(0, len(pcm) - size, size):
                    frame = av.AudioFrame.from_ndarray(
                        pcm[None, at : at + size], "flt", "mono"
                    )
                    frame.sample_rate, frame.time_base = RATE, Fraction(1, RATE)
                    frame.pts = round(seconds * RATE) + at
                    output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
    return file.getvalue()


def near(*starts):
    return pytest.approx(np.concatenate([TIMES + s for s in starts]), abs=0.17)


def with_a_stray(clip, seconds):
    """Three takes, and one packet in the first whose timestamp is off by `seconds`."""
    data = bytearray(film([(0, np.tile(np.pad(clip, (0, 8 * RATE - len(clip))), 3))]))
    # Muxers refuse such a packet. A block begins with its track, then its milliseconds.
    with av.open(io.BytesIO(data)) as file:
        at = [packet.pos for packet in file.demux(audio=0)][40] + 1
    stamp = int.from_bytes(data[at : at + 2], signed=True) + round(1000 * seconds)
    data[at : at + 2] = stamp.to_bytes(2, signed=True)
    return bytes(data)


def _twice(clip, one, two):
    take = np.pad(clip, (0, 8 * RATE - len(clip)))
    return one(take) + two(take)


def _ogg(rate):
    return lambda pcm: forms.by_libsndfile(pcm, "OGG", "VORBIS", rate, 1)


def _mp3(pcm):
    return forms.by_ffmpeg(pcm, "mp3", "libmp3lame", 44100)


# What every way in must agree on: how each file is made, and when its takes start.
FILES = {
    "sound-starts-at-4s.mkv": (lambda clip: film([(4, clip)]), [4]),
    "second-take-at-10s.mkv": (lambda clip: film([(0, clip), (10, clip)]), [0, 10]),
    "five-minute-gap.mkv": (lambda clip: film([(0, clip), (308, clip)]), [0, 308]),
    "one-packet-late.mkv": (lambda clip: with_a_stray(clip, 30), [0, 8, 16]),
    "default-track-is-second.mkv": (
        lambda clip: film([(0, 0 * clip)], [(0, clip)], default=1),
        [0],
    ),
    "chained-two-rates.ogg": (lambda c: _twice(c, _ogg(44100), _ogg(16000)), [0, 8]),
    "two-joined.mp3": (lambda clip: _twice(clip, _mp3, _mp3), [0, 8]),
    "broadcast.ts": (lambda c: film([(0, c)], container="mpegts", codec="aac"), [0]),
    "opposite-phase.flac": (
        lambda clip: forms.by_libsndfile(np.stack([clip, -clip], 1), "FLAC", "PCM_16"),
        [0],
    ),
}
