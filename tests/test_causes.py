# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""An error names its true cause."""

import re
import resource
import sys

import numpy as np
import pytest

from examples.models.moshi import (
    Live,
    Model,
    MoshiError,
    Session,
    bundle_info,
    export,
    library_path,
    load_audio,
    runner_path,
)
from examples.models.moshi.common.source import EMBEDDED
from examples.models.moshi.common.version import VERSION

from .conftest import assert_clean_failure, call, cli, edit_manifest, runner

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


@pytest.mark.parametrize(
    ("source", "kind"), [(EMBEDDED, "is a checkpoint"), ("kyutai/mimi", "a hub id")]
)
def test_what_is_to_be_exported_is_not_run(source, kind):
    for result in (
        cli("run", source, "--input", CLIP),
        runner("--model_path", source, "--audio_path", CLIP),
    ):
        assert_clean_failure(result, kind, "executorch-moshi export --model", source)
    for reader in (Session, bundle_info):
        with pytest.raises(MoshiError, match=f"{kind}, not a bundle"):
            reader(source)


def test_a_bundle_is_not_exported_again(demo, tmp_path):
    result = cli("export", "--model", demo, "--output-dir", tmp_path / "out")
    assert_clean_failure(result, "is a bundle", f"executorch-moshi run {demo} --input")


def test_an_argument_of_the_wrong_type_is_named(demo, tmp_path):
    with Session(demo, seed=np.int64(1), temperature=np.float32(0), top_k=True) as s:
        for name, attempt in (
            ("seed", lambda: Session(demo, seed=1.5)),
            ("seed", lambda: s.reset(seed="1")),
            ("top_k", lambda: Session(demo, top_k="5")),
            ("temperature", lambda: Session(demo, temperature="0")),
            ("bundle", lambda: Session(None)),
            ("threads", lambda: Model(demo, threads=2.0)),
            ("text", lambda: s.push_text(b"a")),
            ("seconds", lambda: s.push_break("1s")),
            ("names", lambda: s.set_voice(["a.wav"])),
            ("audio", lambda: s.push([[0.0], []])),
            ("codes", lambda: s.decode([0.5, 1, 2, 3])),
            ("tokens", lambda: s.push_word("word")),
            ("jitter_ms", lambda: Live(s, jitter_ms="80")),
            ("context", lambda: bundle_info(demo, "9")),
            ("sample_rate", lambda: load_audio(CLIP, "24k")),
            ("context", lambda: export("demo", tmp_path / "b", context="9")),
        ):
            with pytest.raises(MoshiError, match=f"^`?{name}`? must"):
                attempt()


def test_both_programs_give_the_packages_version():
    assert cli("--version").stdout.decode() == f"executorch-moshi {VERSION}\n"
    assert runner("--version").stdout.decode() == f"moshi_runner {VERSION}\n"
