# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Keeps decoded sound in step with its container's clock."""

from bisect import bisect_right

LONGEST_SILENCE = 60.0  # seconds put in one gap; the model has to listen to all of it
_JITTER = 0.06  # seconds by which a sound timestamp may be off
_DRIFT = 1.0  # a longer step back is a clock that starts again, as in joined files
_SPLICE = 10.0  # so is a longer step forward, in a broadcast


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
