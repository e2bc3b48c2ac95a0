# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Finds the sound devices, and plays what is not live."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import soxr

from ..common.errors import MoshiError
from ..common.results import Samples

DEVICES = {"input": "microphone", "output": "loudspeaker"}


def require_devices(flag: str, instead: str, *kinds: str) -> Any:
    """Returns the sounddevice module, if it finds the devices."""
    try:
        import sounddevice
    except ImportError as error:
        raise MoshiError(
            f"{flag} needs sounddevice: pip install sounddevice"
        ) from error
    except Exception as error:  # its PortAudioError has no name until it is imported
        raise MoshiError(
            f"{flag} needs PortAudio ({error}); install it: "
            "`sudo apt install libportaudio2` or `sudo dnf install portaudio`"
        ) from error
    for kind in kinds:
        try:
            sounddevice.query_devices(kind=kind)
        except (sounddevice.PortAudioError, ValueError) as error:
            raise MoshiError(
                f"{flag} found no {DEVICES[kind]}; choose one in the system's sound "
                f"settings, or give a file with {instead}"
            ) from error
    return sounddevice


@contextmanager
def loudspeaker(sample_rate: int) -> Iterator[Callable[[Samples], None]]:
    """Gives a function that plays samples, and waits while the device is full."""
    sounddevice = require_devices("--play", "--output", "output")
    try:
        # At the device's own rate, since some take no other.
        rate = sounddevice.query_devices(kind="output")["default_samplerate"]
        resampler = soxr.ResampleStream(sample_rate, rate, 1)
        with sounddevice.OutputStream(
            samplerate=rate, channels=1, dtype="float32"
        ) as stream:
            yield lambda pcm: stream.write(resampler.resample_chunk(pcm))
            stream.write(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    except sounddevice.PortAudioError as error:
        raise MoshiError(
            f"cannot play on the loudspeaker: {error}; "
            "close other programs that use it, or choose another"
        ) from error
