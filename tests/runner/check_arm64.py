# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The ARM64 builds under qemu. `.ci/arm64` makes them and names this file to pytest."""

import json
import os

import pytest

from examples.models.moshi.common.source import EMBEDDED

from ..conftest import ROOT, call
from .kernels.drivers import BEST, SYSROOT, emulated

BUNDLE = ROOT / "build" / "demo"
# ExecuTorch counts only the cores that it may use, which under qemu are the host's.
ALL_CORES_ALLOWED = b"""
int sched_getaffinity(int process, unsigned long size, void* mask) {
  __builtin_memset(mask, 0, size);
  *(char*)mask = -1;
  return 0;
}
"""
A53, A55, A76, A78, A520, A720, X4 = 0xD03, 0xD05, 0xD0B, 0xD41, 0xD80, 0xD81, 0xD82


@pytest.mark.parametrize("cpu", BEST)
def test_the_runner_translates_the_clip(cpu):
    result = call(
        *emulated("clang", cpu, "runner/moshi_runner"),
        *("--model_path", BUNDLE, "--audio_path", EMBEDDED / "clip.wav"),
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.decode().strip() == (EMBEDDED / "clip.txt").read_text().strip()


def describe_cores(root, parts):
    """What Linux says of cores with these part numbers. qemu looks in `root` first."""
    files = {"proc/cpuinfo": ""}
    cpus = "sys/devices/system/cpu"
    for name in ("possible", "present", "online"):
        files[f"{cpus}/{name}"] = f"0-{len(parts) - 1}\n"
    files[f"{cpus}/kernel_max"] = "31\n"
    for index, part in enumerate(parts):
        variant = int(part == A55)  # ExecuTorch knows the usual variant of each
        files["proc/cpuinfo"] += (
            f"processor\t: {index}\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\n"
            f"CPU architecture: 8\nCPU variant\t: {variant:#x}\n"
            f"CPU part\t: {part:#x}\nCPU revision\t: 0\n\n"
        )
        core = f"{cpus}/cpu{index}"
        alike = ",".join(str(i) for i, other in enumerate(parts) if other == part)
        files[f"{core}/topology/core_siblings_list"] = f"{alike}\n"
        files[f"{core}/topology/cluster_cpus_list"] = f"{alike}\n"
        files[f"{core}/topology/physical_package_id"] = "0\n"
        files[f"{core}/cpufreq/cpuinfo_max_freq"] = f"{1000 * part}\n"
        files[f"{core}/cpufreq/cpuinfo_min_freq"] = "300000\n"
        files[f"{core}/regs/identification/midr_el1"] = f"0x41{variant}f{part:x}0\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "lib").symlink_to(SYSROOT / "lib")


@pytest.mark.parametrize(
    ("parts", "threads"),
    [
        (6 * [A55] + 2 * [A78], 2),
        (2 * [A520] + 5 * [A720] + [X4], 6),
        (4 * [A76], 4),
        (4 * [A53], 4),
    ],
)
def test_threads_default_to_the_performance_cores(tmp_path, parts, threads):
    describe_cores(tmp_path, parts)
    compiler = (
        "aarch64-linux-gnu-gcc",
        "-shared",
        "-xc",
        "-",
        "-o",
        tmp_path / "all.so",
    )
    assert call(*compiler, stdin=ALL_CORES_ALLOWED).returncode == 0
    result = call(
        *emulated("clang", "max", "runner/moshi_runner", tmp_path),
        *("--model_path", BUNDLE, "--bench", "--json_path", "-"),
        *("--warmup_frames", 0, "--bench_frames", 4),
        env=os.environ | {"QEMU_SET_ENV": f"LD_PRELOAD={tmp_path}/all.so"},
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["threads"] == threads
