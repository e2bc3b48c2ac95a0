# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Lowers only a checkpoint's QNN programs, in 16a4w for SM8650, calibrated on noise.

They have the size and the partitions of an export's, and cost as much to lower, but
they are not fit to run. export_cost.py starts this for --qnn-programs.
"""

import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from examples.models.moshi.checkpoint import Checkpoint, open_model
from examples.models.moshi.plan import plan_programs
from examples.models.moshi.presets import PRESETS
from examples.models.moshi.target import choose_target
from examples.models.moshi.workers import default_jobs, write_programs


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # ends the workers too
    checkpoint = open_model(sys.argv[1])
    assert isinstance(checkpoint, Checkpoint) and checkpoint.config.lm.depth
    lm, preset = checkpoint.config.lm, PRESETS["int4"]
    target = choose_target("qnn", preset, soc="SM8650")
    specs = plan_programs(checkpoint, lm, split_depth=True)
    specs = [spec for spec in specs if target.calibrates(spec.component)]
    widths = {"hidden": lm.temporal.dim, "depth_hidden": checkpoint.config.lm.depth.dim}
    say = partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as work:
        trace = Path(work, "trace")
        with trace.open("wb") as file:
            for name, width in widths.items():
                noise = torch.randn(lm.batch, width).numpy().tobytes()
                file.write(f"{name} {len(noise)}\n".encode() + noise)
            file.writelines(f"{spec.name} 0\n".encode() for spec in specs)
        # One of each kind first, in case a limit stops the rest.
        first = [spec for spec in specs if spec.span.start == 0]
        for some in (first, [spec for spec in specs if spec not in first]):
            write_programs(
                Path(work), checkpoint, some, preset, target, default_jobs(), say, trace
            )


if __name__ == "__main__":
    main()
