# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Keeps decoded sound in step with its container's clock."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from .results import Samples

LONGEST_SILENCE = 60.0  # seconds put in one gap; the model has to listen to all of it
_JITTER = 0.06  # seconds by which a sound timestamp may be off
_DRIFT = 1.0  # a longer step back is a clock that starts again, as in joined files
_SPLICE = 10.0  # so is a longer step forward, in a broadcast
_SYLLABLE = 0.3  # seconds
_AUDIBLE = 0.02  # of full scale
_EVIDENCE = 2.0  # seconds of chopped sound
_STUTTER = 8  # gaps
_MOST_HELD = 3000  # packets


@dataclass(frozen=True)
class Sound:
    channels: Samples  # [channels, samples]
    rate: int
    stamp: float | None  # in seconds
    after_damage: bool

    @property
    def seconds(self) -> float:
        return self.channels.shape[1] / self.rate


class Timeline:
    def __init__(self) -> None:
        self.heard = 0.0  # seconds given to the model
        self._origin: float | None = None  # the timestamp of the model's first sample
        self._splices = False
        # From each of these times on, the container's clock is that far ahead.
        self._times, self._leads = [0.0], [0.0]

    def start(self, origin: float | None, splices: bool) -> None:
        """A container begins here. With no `origin`, its first timestamp is now."""
        self._origin = None if origin is None else origin - self._now()
        self._splices = splices

    def silence_before(self, stamp: float | None, exact: bool) -> float:
        """The seconds that are missing before the sound with this timestamp."""
        if stamp is None:
            return 0.0
        if self._origin is None:
            self._origin = stamp - self._now()
        gap, lead = stamp - self._origin - self._now(), self._leads[-1]
        if -_JITTER < gap < (0.002 if exact else _JITTER):
            return 0.0
        if gap < -_DRIFT - max(lead, 0) or (self._splices and gap > _SPLICE):
            self._origin += gap
            return 0.0
        silence = min(max(gap, 0.0), LONGEST_SILENCE)
        if gap != silence:
            self._times.append(self.heard + silence)
            self._leads.append(lead + gap - silence)
        return silence

    def on_clock(self, seconds: float) -> float:
        """A time in what the model heard, as a time in the file."""
        lead = self._leads[max(0, bisect_right(self._times, seconds) - 1)]
        return round(seconds + lead, 3) if lead else seconds

    def _now(self) -> float:
        return self.heard + self._leads[-1]


def steadied(
    sounds: Iterator[Sound], on_wrong_unit: Callable[[float], None]
) -> Iterator[Sound]:
    """Mends timestamps that were written in the wrong unit.

    They put a gap after every few packets, which would chop up each word. So a clock
    is believed once it has run evenly for a syllable, or while there is only silence.
    """
    held: list[Sound] = []
    jumps: list[tuple[float, float]] = []  # each one's timestamp, and the sound before
    expected, run, loud = None, 0.0, 0.0
    for sound in sounds:
        if _jumps(sound, expected):
            jumps.append((sound.stamp or 0.0, run))
            run = 0.0
        expected, run = _end(sound, expected), run + sound.seconds
        if not jumps:
            yield sound
        else:
            held.append(sound)
            loud += sound.seconds * (np.abs(sound.channels).max(initial=0) > _AUDIBLE)
        if run >= _SYLLABLE or loud >= _EVIDENCE or len(held) > _MOST_HELD:
            break
    if run >= _SYLLABLE or loud < _SYLLABLE or len(jumps) < _STUTTER:
        yield from chain(held, sounds)
        return
    steps = np.array([(b[0] - a[0], b[1]) for a, b in pairwise(jumps)])
    ticks, seconds = steps[steps[:, 0] <= 2 * np.median(steps[:, 0])].sum(0)
    speed = ticks / max(seconds, _JITTER)
    on_wrong_unit(speed)
    yield from _rescaled(chain(held, sounds), jumps[0], speed)


def _rescaled(
    sounds: Iterator[Sound], first_jump: tuple[float, float], speed: float
) -> Iterator[Sound]:
    """Only a stamp at a jump counts: an encoder made up those between."""
    (mark, clock), expected, run = first_jump, None, 0.0
    clock = max(clock, mark / speed)
    for sound in sounds:
        if sound.stamp is not None and _jumps(sound, expected):
            gap = (sound.stamp - mark) / speed - run
            clock += gap if gap > _SYLLABLE else 0
            mark, run = sound.stamp, 0.0
        expected, run = _end(sound, expected), run + sound.seconds
        yield replace(sound, stamp=clock)
        clock += sound.seconds


def _jumps(sound: Sound, expected: float | None) -> bool:
    known = sound.stamp is not None and expected is not None
    return known and (sound.stamp or 0) - (expected or 0) > _JITTER


def _end(sound: Sound, expected: float | None) -> float | None:
    start = expected if sound.stamp is None else sound.stamp
    return None if start is None else start + sound.seconds
