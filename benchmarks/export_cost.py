# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Measures an export of true-shape seeded weights: time, memory, size and partitions.

    python -m benchmarks.export_cost -- --backend coreml --jobs 1

The checkpoint and the bundle are kept in --work, as in compare.py.
"""

import argparse
import contextlib
import signal
import sys
import time
from pathlib import Path

import psutil

from .compare import MODELS, seeded_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="hibiki-1b")
    parser.add_argument("--work", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--max-gb", type=float, default=14, help="stop above this")
    parser.add_argument("export_flags", nargs="*")
    args = parser.parse_args()

    checkpoint = seeded_checkpoint(args.work, args.model)
    command = [sys.executable, "-m", "examples.models.moshi", "export"]
    command += ["--model", checkpoint, "--output-dir", f"{checkpoint}-export"]
    start, peak = time.monotonic(), 0
    process = psutil.Popen([*command, *args.export_flags])
    cpu = {}  # by process: export kills its workers, so the kernel's sum can miss them
    while process.poll() is None and peak <= args.max_gb * 1e9:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        time.sleep(0.2)
    if process.poll() is None:
        print(f"Stopped: over {args.max_gb:g} GB")
        process.send_signal(signal.SIGINT)
    print(
        f"{time.monotonic() - start:.0f} s, {sum(cpu.values()):.0f} s of CPU time, "
        f"{peak / 1e9:.1f} GB at peak"
    )
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
