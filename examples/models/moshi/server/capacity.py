# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""How many live streams the machine holds: measured at the start, and while it serves."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from statistics import median

import numpy as np

from ..common.results import Output
from ..runtime.session import Session

_USABLE = 0.95  # of the time; the rest is for the sockets and Opus
_WARM_FRAMES, _TIMED_FRAMES, _REMEMBERED_FRAMES = 2, 5, 50


class Cost:
    """What one live stream of a model takes."""

    def __init__(self, alone: float, in_company: float) -> None:
        """Both are a frame's time over its length, for each of the streams that ran."""
        self._recent = deque(_TIMED_FRAMES * [alone], _REMEMBERED_FRAMES)
        self._gain = alone / in_company

    def saw_alone(self, share: float) -> None:
        """Frames slow down as the window fills, and as the machine gets hot or busy."""
        self._recent.append(share)

    @property
    def share(self) -> float:
        """Of the machine's time."""
        return median(self._recent) / self._gain


def fit(costs: Iterable[Cost]) -> bool:
    """One stream is always let in: nobody else can suffer from it."""
    shares = [cost.share for cost in costs]
    return len(shares) < 2 or sum(shares) <= _USABLE


def measure(new_session: Callable[[], Session], most: int) -> Cost:
    """Runs more and more streams together, until `most` fit or time runs out."""
    count = 1
    alone = together = _time_together(new_session, count)
    while together < 1 and count < most and together / count * most > _USABLE / 2:
        count = min(2 * count, most)
        together = _time_together(new_session, count)
    return Cost(alone, min(alone, together / count))


def _time_together(new_session: Callable[[], Session], count: int) -> float:
    def run(_: int) -> float:
        with new_session() as session:
            frames = islice(_frames(session), _WARM_FRAMES + _TIMED_FRAMES)
            times = np.diff([time.perf_counter() for _ in frames][_WARM_FRAMES - 1 :])
            return float(np.median(times)) * session.sample_rate / session.frame_size

    with ThreadPoolExecutor(count) as pool:
        return median(pool.map(run, range(count)))


def _frames(session: Session) -> Iterator[Output]:
    while True:
        if session.task == "synthesis":
            session.push_text("a ")
        else:
            session.push(np.zeros(session.frame_size, np.float32))
        yield from (output for output in session.pull() if output.frames)
