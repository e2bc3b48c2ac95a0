# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Measures an export of true-shape seeded weights: time, memory, size and partitions.

    python -m benchmarks.export_cost -- --backend coreml --jobs 1

Each of export's lines gets the cost so far. The checkpoint and the bundle
are kept in --work, as in compare.py.
"""

import argparse
import contextlib
import math
import sys
import threading
import time
from pathlib import Path
from subprocess import PIPE

import psutil

from .compare import MODELS, seeded_checkpoint


class Cost:
    """Of a process and its descendants, by sampling."""

    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        self.seconds, self.peak = 0.0, 0
        # By process: export kills its workers, so the kernel's sum can miss them.
        self.cpu: dict[int, float] = {}

    def sample(self) -> None:
        start = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [self.process, *self.process.children(recursive=True)]
            self.peak = max(self.peak, sum(p.memory_info().rss for p in family))
            self.cpu = self.cpu | {p.pid: sum(p.cpu_times()[:2]) for p in family}
        time.sleep(0.5)
        self.seconds += min(time.monotonic() - start, 2)  # suspended time is free

    def __str__(self) -> str:
        return (
            f"{self.seconds:.0f} s, {sum(self.cpu.values()):.0f} s of CPU time, "
            f"{self.peak / 1e9:.1f} GB at peak"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="hibiki-1b")
    parser.add_argument("--work", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--max-gb", type=float, default=16, help="stop above this")
    parser.add_argument("--max-minutes", type=float, default=math.inf)
    parser.add_argument("export_flags", nargs="*")
    args = parser.parse_args()

    checkpoint = str(seeded_checkpoint(args.work, args.model))
    command = [sys.executable, "-m", "examples.models.moshi", "export"]
    command += ["--model", checkpoint, "--output-dir", f"{checkpoint}-export"]
    process = psutil.Popen([*command, *args.export_flags], stderr=PIPE, text=True)
    cost = Cost(process)

    def relay() -> None:
        for line in process.stderr:
            print(f"{line.rstrip()}  ({cost})", flush=True)

    reader = threading.Thread(target=relay)
    reader.start()
    while process.poll() is None:
        cost.sample()
        if cost.peak > args.max_gb * 1e9 or cost.seconds > args.max_minutes * 60:
            print(f"Stopped at the limit  ({cost})", flush=True)
            process.terminate()
            break
    reader.join()
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
