# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""llvm-mca's estimate of cycles a byte for the ARM64 loops, with the weights in cache.

    python -m benchmarks.arm_cycles [FILE.s BYTES ...]

It needs Debian's clang-19, llvm-19 and g++-aarch64-linux-gnu. Each FILE is the body of
another loop to compare, which reads that many bytes of weights.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from examples.models.moshi.runtime.native import SOURCE

# LLVM stands the A57's model in for the A78. Its successor has a detailed one.
CORES = ("cortex-a78", "cortex-a710", "apple-m1")
_ROUNDS = 200


def tool(*command: str | Path, text: str | None = None) -> str:
    return subprocess.check_output(command, input=text, text=True)


def our_loops() -> Iterator[tuple[str, str, int]]:
    """Each integer kernel's work on one block, with its scales, and its bytes."""
    source = SOURCE / "kernels/strip_kernels_neon.cpp"
    flags = "--target=aarch64-linux-gnu -std=c++17 -O3 -S -o -"
    listing = tool("clang++-19", *flags.split(), f"-I{SOURCE}", source)
    functions = r"^_ZN\w+\d(\w+?)ILi(\d)EE3runILi(\d)E\w+:(.*?)\.cfi_endproc"
    for kind, bits, rows, body in re.findall(functions, listing, re.M | re.S):
        outer = re.search(
            r"^(\.L\w+): +// =>This Loop Header.*\s\1$", body, re.M | re.S
        )
        assert outer, f"no loop in {kind}"
        yield f"{kind}, {bits} bits, {rows} rows", outer[0], 64 * int(bits) + 32


def cycles(loop: str, core: str) -> float:
    flags = f"-mtriple=aarch64 -mcpu={core} -iterations={_ROUNDS}"
    report = tool("llvm-mca-19", *flags.split(), text=loop)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _ROUNDS


if __name__ == "__main__":
    others = [
        (name, Path(name).read_text(), int(size))
        for name, size in zip(sys.argv[1::2], sys.argv[2::2], strict=True)
    ]
    print(*CORES)
    for name, loop, size in [*sorted(our_loops()), *others]:
        print(*(f"{cycles(loop, core) / size:9.3f}" for core in CORES), "", name)
