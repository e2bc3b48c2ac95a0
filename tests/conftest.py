# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Each checkpoint is written, and each bundle exported, once a run."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from examples.models.moshi import export, runner_path
from examples.models.moshi.common.bundle import read_manifest
from examples.models.moshi.runtime import native

from . import seeded, speech
from .family import Family
from .sharing import CODEC, export_sharing

ROOT = Path(__file__).parent.parent

# The reference's operators are tiny, and its threads crawl when the machine is busy.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("moshi")


@pytest.fixture(scope="session")
def hibiki_checkpoint(work):
    mimi = seeded.small_mimi([8, 6, 5, 4])
    return seeded.write_checkpoint(work / "hibiki", seeded.SMALL_HIBIKI, mimi)


@pytest.fixture(scope="session")
def moshi_checkpoint(work):
    """The newer key spelling, and a codec unlike Mimi: dilated, 4 tokens a frame."""
    mimi = seeded.small_mimi([24, 20], n_residual_layers=2, kernel_size=5)
    return seeded.write_checkpoint(
        work / "moshi", seeded.SMALL_MOSHI, mimi, old_names=False
    )


@pytest.fixture(scope="session")
def hibiki_bundle(hibiki_checkpoint, work):
    return export(hibiki_checkpoint, work / "hibiki-bundle", quantize="none")


@pytest.fixture(scope="session")
def moshi_bundle(moshi_checkpoint, work):
    return export(moshi_checkpoint, work / "moshi-bundle", quantize="none")


@pytest.fixture(scope="session")
def codec_bundle(work):
    seeded.transformers_mimi().save_pretrained(work / "mimi")
    return export(work / "mimi", work / "mimi-bundle", quantize="none")


@pytest.fixture(scope="session")
def family(work, hibiki_bundle):
    return Family(work / "family", hibiki_bundle)


@pytest.fixture(scope="session")
def demo_run(work):
    """The `demo` verb, in a process where opening a network connection is an error."""
    script = """
import sys
from examples.models.moshi.cli.parser import main

def no_network(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event

sys.addaudithook(no_network)
sys.exit(main())
"""
    return call(
        sys.executable, "-c", script, "demo", "--output-dir", work / "demo-int4"
    )


@pytest.fixture(scope="session")
def demo_bundles(demo_run, work):
    assert demo_run.returncode == 0, demo_run.stderr
    bundles = {"int4": work / "demo-int4"}
    for preset, same in (("none", ["encoder"]), ("int8", [*CODEC, "embedding"])):
        bundles[preset] = export_sharing(
            bundles["int4"], same, "demo", work / f"demo-{preset}", quantize=preset
        )
    return bundles


@pytest.fixture(scope="session")
def pcm():
    """Five wraps of the small windows and a partial frame. Small Hibiki ends its tail."""
    return speech.seconds(5.03, seed=11)


@pytest.fixture(scope="session")
def wav(pcm, work):
    soundfile.write(work / "speech.wav", pcm, speech.RATE, "FLOAT")
    return work / "speech.wav"


@pytest.fixture(scope="session")
def sanitized():
    """The folder of the C++ tests, built with ASan, UBSan and warnings as errors."""
    folder = ROOT / "build" / "sanitized"
    options = [
        "-DMOSHI_SANITIZE=ON",
        "-DMOSHI_WERROR=ON",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O1",
    ]
    native.build_project(ROOT / "tests" / "cpp", folder, options)
    return folder


def call(*command, stdin=b"", **options):
    """Runs a command, with its stderr as text."""
    result = subprocess.run(
        [str(part) for part in command],
        input=stdin,
        capture_output=True,
        cwd=ROOT,
        **options,
    )
    result.stderr = result.stderr.decode()
    return result


def cli(*arguments, **options):
    return call(sys.executable, "-m", "examples.models.moshi", *arguments, **options)


def runner(*arguments, **options):
    return call(runner_path(), *arguments, **options)


def run_greedily(bundle, *flags):
    """moshi_runner's record, and its audio in float unless the bundle makes none."""
    speaks = read_manifest(bundle)["output_codebooks"] > 0
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "record.json"
        result = runner(
            *("--model_path", bundle, "--temperature", 0, "--json_path", record),
            *("--output_path", "-", "--output_format", "f32") * speaks,
            *flags,
        )
        assert result.returncode == 0, result.stderr
        audio = np.frombuffer(result.stdout, "<f4") if speaks else None
        return json.loads(record.read_text()), audio


def edit_manifest(bundle, copy, edit):
    shutil.copytree(bundle, copy)
    manifest = json.loads((copy / "manifest.json").read_text())
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


def assert_clean_failure(result, *words):
    """One line that names the cause, an ordinary exit status and no result."""
    last = result.stderr.strip().splitlines()[-1]
    assert result.returncode in (1, 2), result.stderr
    assert last.startswith("error: ") and "Traceback" not in result.stderr, (
        result.stderr
    )
    assert all(str(word) in last for word in words), last
    assert result.stdout == b""
