# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds the fuzz targets, replays what they once found, and runs each for a while."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from examples.models.moshi.runtime import native

from .seeds import SEEDS

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "fuzz"
LIMITS = ("-timeout=10", "-malloc_limit_mb=64")
QUICK = {"ASAN_OPTIONS": "quarantine_size_mb=16"}
LONGEST = {"manifest": 2048, "text": 128, "tokenizer": 512, "voice": 256, "wav": 512}


def fuzz(target, seconds, seed):
    folder = BUILD / "runs" / target
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = []
    for index, data in enumerate(SEEDS[target]()):
        seeds.append(corpus / f"seed-{index}")
        seeds[-1].write_bytes(data)
    findings = sorted(HERE.glob(f"findings/{target}-*"))
    search = (f"-max_total_time={seconds}", f"-seed={seed}")
    for step, arguments, environment in (
        ("a seed was refused", seeds, {"MOSHI_FUZZ_VALID": "1"}),
        ("an old finding is back", [*seeds, *findings], {}),
        ("a new finding", [corpus, f"-max_len={LONGEST[target]}", *search], {}),
    ):
        result = subprocess.run(
            [BUILD / f"fuzz_{target}", f"-artifact_prefix={folder}/", *LIMITS]
            + arguments,
            cwd=folder,
            env=QUICK | os.environ | environment,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        lines = result.stderr.splitlines()
        if result.returncode:
            print(*lines[-60:], f"{target}: {step}", sep="\n")
            return False
    print(f"{target}: {lines[-1]}")
    return True


def main():
    parser = argparse.ArgumentParser(prog=".ci/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(SEEDS)} (all)")
    parser.add_argument("--seconds", type=int, default=8, help="for each target (8)")
    parser.add_argument("--seed", type=int, default=1, help="0 is random (1)")
    options = parser.parse_args()
    BUILD.mkdir(parents=True, exist_ok=True)
    flags = "-O1 -gline-tables-only"
    native.build_project(HERE, BUILD, [f"-DCMAKE_CXX_FLAGS_RELEASE={flags}"])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = pool.map(
            lambda target: fuzz(target, options.seconds, options.seed),
            options.targets or SEEDS,
        )
    return 0 if all(passed) else 1


sys.exit(main())
