# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What each further stream of one model costs, and what they reach on threads.

python -m benchmarks.streams BUNDLE [--streams 4] [--input AUDIO]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from examples.models.moshi import Model, load_audio
from examples.models.moshi.common.source import EMBEDDED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--input", default=EMBEDDED / "clip.wav")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    pcm, process = load_audio(args.input), psutil.Process()
    last = [time.monotonic(), process.memory_info().rss]

    def report(what: str) -> None:
        now, memory = time.monotonic(), process.memory_info().rss
        print(f"{what:<28}{now - last[0]:8.2f} s{(memory - last[1]) / 1e6:+10,.0f} MB")
        last[:] = now, memory

    model = Model(args.bundle, threads=args.threads)
    report("Load the model")
    sessions = []
    for index in range(args.streams):
        sessions.append(model.session(seed=index, max_tail=0))
        report(f"Open stream {index + 1}")
    alone = [session.run(pcm) for session in sessions]
    frames = sum(session.stats().frames for session in sessions)
    report(f"{frames} frames, in turn")
    with ThreadPoolExecutor(args.streams) as pool:
        together = list(pool.map(lambda session: session.run(pcm), sessions))
    report(f"{frames} frames, on threads")
    same = all(
        a.frames == b.frames and np.array_equal(a.audio, b.audio)
        for a, b in zip(alone, together, strict=True)
    )
    print(f"Same results: {same}; {process.memory_info().rss / 1e6:,.0f} MB in all")


if __name__ == "__main__":
    main()
