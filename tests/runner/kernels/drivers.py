# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The programs that run a kernel: under the sanitizers, or for `.ci/arm64` under qemu."""

import os
from pathlib import Path

import pytest

from ...conftest import ROOT, call

SYSROOT = Path("/usr/aarch64-linux-gnu")
BEST = {"cortex-a53": "neon", "max": "dotprod"}


def emulated(compiler, cpu, program, root=SYSROOT):
    path = ROOT / "build" / "arm64" / compiler / program
    return ["qemu-aarch64", "-L", root, "-cpu", cpu, path]


def fixture_for(program, instruction_sets):
    """It gives a command, whose last word is the instruction set."""

    @pytest.fixture(params=instruction_sets)
    def native(request, sanitized, all_cores):
        return [sanitized / program, request.param]

    @pytest.fixture(
        params=[(c, cpu) for c in ("gcc", "clang") for cpu in BEST], ids="-".join
    )
    def under_qemu(request):
        compiler, cpu = request.param
        # The right kernels are chosen, and so no kernel test can skip.
        chosen = call(*emulated(compiler, cpu, "attention_driver")).stdout.decode()
        assert chosen.strip() == BEST[cpu]
        return [*emulated(compiler, cpu, program), BEST[cpu]]

    return under_qemu if os.environ.get("MOSHI_TEST_ARM64") else native
