# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Tells our jitter from the machine's: after each frame, a plain read of memory is timed.

python -m benchmarks.jitter BUNDLE [FRAMES]
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from examples.models.moshi import Session
from testbed import speech

THREADS = 2
WARMUP = 10


def main(bundle: str, frames: int = 600) -> None:
    parts = np.array_split(np.ones(125_000_000, np.int64), THREADS)
    marks = []
    with (
        Session(bundle, threads=THREADS) as session,
        ThreadPoolExecutor(THREADS) as pool,
    ):
        for pcm in np.resize(speech.seconds(10), (WARMUP + frames, session.frame_size)):
            session.push(pcm)
            start = time.perf_counter()
            list(session.pull())
            middle = time.perf_counter()
            list(pool.map(np.max, parts))
            marks.append([start, middle, time.perf_counter()])
    ours, plain = 1000 * np.diff(marks[WARMUP:]).T
    for name, times in (("a frame", ours), ("reading 1 GB", plain)):
        p50, p99 = np.percentile(times, [50, 99])
        print(f"{name}: p50 {p50:.1f} ms, p99 {p99 / p50:.2f} times that")
    print(f"correlation: {np.corrcoef(ours, plain)[0, 1]:.2f}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
