# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Audio files in and out, a block at a time."""

import shutil
import sys
import tempfile
import wave
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from .errors import MoshiError
from .files import whole_file
from .results import Samples

_BLOCK_SECONDS = 0.5


def load_audio(path: str | Path, sample_rate: int = 24000) -> Samples:
    """A whole file as mono float samples at `sample_rate`."""
    with open_audio(path, sample_rate) as blocks:
        return np.concatenate([np.zeros(0, np.float32), *blocks])


@contextmanager
def open_audio(path: str | Path, sample_rate: int) -> Iterator[Iterator[Samples]]:
    """Gives the blocks of a file, or of stdin for "-", mixed to mono and resampled."""
    name = "stdin" if path == "-" else str(path)
    with ExitStack() as stack:
        try:
            raw = (
                sys.stdin.buffer
                if path == "-"
                else stack.enter_context(open(path, "rb"))
            )
            if not raw.seekable():
                # Most formats need to seek. For live audio, moshi_runner reads pipes.
                pipe, raw = raw, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, raw)
                raw.seek(0)
            # By descriptor, so that the contents pick the format and not the name.
            file = stack.enter_context(soundfile.SoundFile(raw.fileno(), closefd=False))
        except OSError as error:
            raise MoshiError(f"cannot read {name}: {error.strerror}") from error
        except soundfile.LibsndfileError as error:
            raise MoshiError(
                f"{name} is not WAV, FLAC, MP3, Ogg or AIFF audio ({error.error_string}); "
                "convert it: ffmpeg -i IN OUT.wav"
            ) from error
        yield _blocks(file, name, sample_rate)


def _blocks(
    file: soundfile.SoundFile, name: str, sample_rate: int
) -> Iterator[Samples]:
    resampler = soxr.ResampleStream(file.samplerate, sample_rate, 1)
    size = max(1, int(_BLOCK_SECONDS * file.samplerate))
    last = False
    while not last:
        try:
            block = file.read(size, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise MoshiError(f"{name} is damaged: {error.error_string}") from error
        last = len(block) == 0
        # One NaN would spread through the resampler's whole filter.
        mono = np.nan_to_num(block, posinf=0, neginf=0).mean(1)
        same = file.samplerate == sample_rate
        yield mono if same else resampler.resample_chunk(mono, last)


@contextmanager
def create_wav(
    path: str | Path, sample_rate: int
) -> Iterator[Callable[[Samples], None]]:
    """Gives a function that appends samples to a 16-bit mono WAV file."""
    with ExitStack() as stack:
        file = stack.enter_context(whole_file(path))
        # The header is written again at the end, with the length.
        if path == "-" or not file.seekable() or "a" in file.mode:
            raise MoshiError(
                f"--output must be a file, not {path}; moshi_runner writes to pipes"
            )
        wav = stack.enter_context(wave.open(file, "wb"))
        wav.setparams((1, 2, sample_rate, 0, "NONE", ""))

        def write(pcm: Samples) -> None:
            scaled = np.rint(np.clip(pcm * 32768, -32768, 32767))
            wav.writeframesraw(scaled.astype(np.int16).tobytes())

        yield write
