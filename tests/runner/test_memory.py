# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Too little memory, or too few files, is named as the cause."""

import re
import resource
import sys

import pytest

from examples.models.moshi import (
    library_path,
    runner_path,
)
from examples.models.moshi.common.source import EMBEDDED

from ..conftest import assert_clean_failure, call, cli, edit_manifest, runner

CLIP = EMBEDDED / "clip.wav"


def limited(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


@pytest.mark.parametrize("kind", ["-v", "-d"])
@pytest.mark.parametrize("name", ["ours", "XNNPACK's"])
def test_no_limit_on_memory_gives_an_abort_or_another_cause(demo, stored, name, kind):
    bundle = demo if name == "ours" else stored / "demo"
    flags = ("--model_path", bundle, "--audio_path", "-", "--max_tail", 0)
    refused = ran = 0
    for megabytes in [*range(2, 150, 3), *range(150, 500, 17)]:
        # By the shell, since forking this process is slow.
        start = ("sh", "-c", f'ulimit {kind} {megabytes << 10}; exec "$0" "$@"')
        if not refused and call(*start, runner_path(), "--version").returncode:
            continue  # the system cannot load the program at all
        result = call(
            *(*start, runner_path(), *flags, "--cpu_threads", 2),
            stdin=CLIP.read_bytes()[:12000],
            timeout=60,
        )
        if result.returncode:
            assert_clean_failure(result, "out of memory")
            refused += bool(re.search(r"needs \d+ MB", result.stderr))
        ran += not result.returncode
    assert refused > 3 and ran > 10


def test_python_names_it_too(demo):
    limit = limited(resource.RLIMIT_AS, 60 << 20)  # too little for its libraries
    result = cli("run", demo, "--input", CLIP, preexec_fn=limit)
    assert_clean_failure(result, "out of memory")


def test_the_status_for_it_is_moshi_error_memory(demo):
    script = """
import ctypes, os, resource, sys
library = ctypes.CDLL(sys.argv[1])
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), -1))
print(library.moshi_open(sys.argv[2].encode(), None, ctypes.byref(ctypes.c_void_p())))
"""
    library = library_path()
    assert call(sys.executable, "-c", script, library, demo).stdout == b"-3\n"


def test_a_failed_load_quotes_no_earlier_log_line(demo, tmp_path):
    def spoil(_):
        path = tmp_path / "b" / "decoder.pte"
        path.write_bytes(path.read_bytes().replace(b"moshi::linear", b"moshi::lanear"))

    result = runner(
        "--model_path", edit_manifest(demo, tmp_path / "b", spoil), "--bench"
    )
    assert_clean_failure(result, "decoder.pte", "lanear")


@pytest.mark.parametrize("front", ["run", "moshi_runner"])
def test_too_many_open_files(demo, front):
    failed = 0
    for count in (6, 7, 8, 10, 12):
        options = {"preexec_fn": limited(resource.RLIMIT_NOFILE, count)}
        result = (
            cli("run", demo, "--input", CLIP, **options)
            if front == "run"
            else runner("--model_path", demo, "--audio_path", CLIP, **options)
        )
        if result.returncode:
            assert_clean_failure(result, "Too many open files", "ulimit -n")
            failed += 1
    assert failed > 2
