# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The accelerators' attention, run on the CPU by the C++ runner."""

import json
import os

import numpy as np
import pytest
import torch

from examples.models.moshi import Session, bundle_info, export
from examples.models.moshi.backends.static_attention import make_static
from examples.models.moshi.backends.target import Target
from examples.models.moshi.backends.trace import replay
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.programs.plan import plan_programs
from examples.models.moshi.programs.program import load_program
from testbed import oracle, seeded, speech

from ..conftest import assert_clean_failure, call, edit_manifest, runner
from .relower import relower

CONTEXT = seeded.SMALL_HIBIKI["context"]


@pytest.fixture(scope="module")
def reference(hibiki_checkpoint, pcm):
    return oracle.run(hibiki_checkpoint, pcm)


@pytest.fixture(scope="module")
def bundles(hibiki_checkpoint, work):
    """By where the temporal cache is. All their other attention is static too."""
    source, options = hibiki_checkpoint, {"backend": "xnnpack", "attention": "inputs"}
    inputs = export(source, work / "inputs", quantize="none", **options)
    targets = {"temporal_0": Target("xnnpack", attention="state")}
    state = relower(inputs, source, work / "state", targets)
    return {"inputs": inputs, "state": state}


def windows(manifest):
    return {p["name"]: p["window"] for p in manifest["programs"] if p["window"]}


@pytest.mark.parametrize("rings", ["inputs", "state"])
def test_frames_are_the_references_over_three_wraps(
    bundles, reference, wav, tmp_path, sanitized, rings
):
    result = call(
        sanitized / "runner" / "moshi_runner",
        *("--model_path", bundles[rings], "--audio_path", wav, "--temperature", 0),
        *("--json_path", tmp_path / "out.json"),
        *("--output_path", "-", "--output_format", "f32"),
    )
    assert result.returncode == 0, result.stderr
    ours = json.loads((tmp_path / "out.json").read_text())
    assert len(reference.frames) > 3 * CONTEXT
    assert ours["input_codes"] == reference.input_codes
    assert ours["frames"] == reference.frames
    assert oracle.snr(reference.audio, np.frombuffer(result.stdout, "<f4")) > 80

    programs = json.loads((bundles[rings] / "manifest.json").read_text())["programs"]
    assert "moshi::" not in str([p["other_operators"] for p in programs])
    (temporal,) = (p for p in programs if p["component"] == "temporal")
    assert any("cache" in name for name in temporal["inputs"]) == (rings == "inputs")


@pytest.mark.parametrize("rings", ["inputs", "state"])
def test_reset_forgets_a_full_window(bundles, reference, pcm, rings):
    with Session(bundles[rings], temperature=0) as session:
        fresh = session.run(pcm)
        session.run(speech.seconds(2.5, seed=3))
        again = session.run(pcm)
    assert again.frames == reference.frames
    assert np.array_equal(again.audio, fresh.audio)


def test_control_a_mask_that_hides_little_differs(bundles, reference, pcm, tmp_path):
    def weaken(manifest):
        windows(manifest)["temporal_0"]["masked"] = -1

    bundle = edit_manifest(bundles["state"], tmp_path / "bundle", weaken)
    with Session(bundle, temperature=0) as session:
        assert session.run(pcm).frames[:CONTEXT] != reference.frames[:CONTEXT]


def test_info_counts_the_state(bundles):
    caches = {k: bundle_info(v)["memory"]["caches"] for k, v in bundles.items()}
    slot = 2 * seeded.SMALL_HIBIKI["num_layers"] * seeded.SMALL_HIBIKI["dim"] * 4
    assert caches["state"] == caches["inputs"] + slot


@pytest.mark.parametrize(
    "field, value",
    [
        ("size", CONTEXT + 1),
        ("tokens", 2),
        ("head_dim", 64),
        ("name", "depth"),
        ("rings", "state"),
        ("voice_slots", 4),
    ],
)
def test_a_window_that_does_not_fit_is_refused(
    bundles, wav, tmp_path, sanitized, field, value
):
    def damage(manifest):
        windows(manifest)["temporal_0"][field] = value

    bundle = edit_manifest(bundles["inputs"], tmp_path / "bundle", damage)
    program = sanitized / "runner" / "moshi_runner"
    result = call(program, "--model_path", bundle, "--audio_path", wav)
    assert_clean_failure(result, "temporal_0.pte", "window")


def test_a_trace_replays_the_runners_own_state(
    bundles, hibiki_checkpoint, reference, wav, tmp_path
):
    """The last depth step needs the rows of the others, and gives the last code."""
    trace = tmp_path / "trace"
    result = runner(
        *("--model_path", bundles["inputs"], "--audio_path", wav, "--temperature", 0),
        env=os.environ | {"MOSHI_TRACE": str(trace)},
    )
    assert result.returncode == 0, result.stderr
    checkpoint = open_model(hibiki_checkpoint)
    specs = {s.name: s for s in plan_programs(checkpoint, checkpoint.config.lm)}

    def choices(name, output):
        program = load_program(checkpoint, specs[name])
        make_static(program, Target("xnnpack", attention="inputs"))
        calls = replay(trace, name, program)
        return [int(program.module(*call)[output].argmax()) for call in calls]

    frames = torch.tensor(reference.frames)
    assert choices("temporal_0", 1)[:-2] == frames[:, 0].tolist()
    assert choices("depth_2", 0)[2:] == frames[:, 3].tolist()
