# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Rounding below 8 bits, with and without data. `.ci/yardstick` has a trained model."""

import copy

import numpy as np
import pytest
import soundfile
import torch
from executorch.examples.models.llama.source_transformation import quantize as upstream
from torch import nn

from examples.models.moshi import MoshiError, Session, export
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.common.source import EMBEDDED
from examples.models.moshi.pipeline.calibration import record_inputs
from examples.models.moshi.pipeline.job import Job, Sample
from examples.models.moshi.pipeline.verify import verify
from examples.models.moshi.programs.layers import assign_roles, input_moments, role_of
from examples.models.moshi.programs.plan import plan_programs
from examples.models.moshi.programs.program import load_program
from examples.models.moshi.programs.quantize import quantize_linears
from examples.models.moshi.programs.rounding import (
    Feedback,
    Grid,
    nearest,
    search_scales,
)
from testbed import seeded, speech
from testbed.oracle import snr

from ..conftest import assert_clean_failure, runner

GRID = Grid(4, 32, signed=True)


@pytest.mark.parametrize("signed", [False, True])
def test_scales_are_about_as_good_as_upstreams_and_keep_their_sign(signed):
    torch.manual_seed(0)
    ours = nn.Linear(256, 64).requires_grad_(False)
    weight = ours.weight.normal_().clone().numpy()
    theirs = upstream.quantize(copy.deepcopy(ours), "8da4w", group_size=32)
    quantize_linears(ours, "8da4w", 32, on_kernel=signed)
    scores = [snr(weight, each.weight.dequantize().numpy()) for each in (ours, theirs)]
    assert scores[0] > scores[1] + (0.3 if signed else -0.1)
    assert bool((ours.weight.scale < 0).any()) == signed


def output_snrs(count, mix):
    """With plain rounding and with feedback from `count` inputs, on other inputs."""
    torch.manual_seed(0)
    weight, fresh = torch.randn(64, 256), mix(torch.randn(2000, 256))
    seen = mix(torch.randn(count, 256))
    feedback = Feedback(seen.T @ seen, count)
    results = []
    for choose, importance in (
        (nearest, torch.ones(256)),
        (feedback.round, feedback.importance),
    ):
        scales = search_scales(weight, GRID, importance)
        rounded = choose(weight, scales, GRID) * scales.repeat_interleave(32, 1)
        results.append(snr((fresh @ weight.T).numpy(), (fresh @ rounded.T).numpy()))
    return results


def test_feedback_gains_on_inputs_that_are_correlated():
    plain, calibrated = output_snrs(4000, lambda x: x + 2 * x.roll(1, 1) + x.roll(2, 1))
    assert calibrated > plain + 2


@pytest.mark.parametrize("count", [1, 10, 60, 250])
def test_few_inputs_with_nothing_to_learn_do_no_harm(count):
    plain, calibrated = output_snrs(count, lambda x: x)
    assert calibrated > plain - 0.2


def test_silent_inputs_and_zero_weights_give_finite_numbers():
    weight = torch.cat([torch.zeros(1, 64), torch.ones(1, 64)])
    feedback = Feedback(torch.zeros(64, 64), 5)
    scales = search_scales(weight, GRID, feedback.importance)
    rounded = feedback.round(weight, scales, GRID) * scales.repeat_interleave(32, 1)
    assert torch.allclose(rounded, weight)


def test_calibration_brings_both_transformers_closer_in_the_same_bytes(demo, tmp_path):
    soundfile.write(tmp_path / "a.wav", speech.seconds(60, seed=5), speech.RATE)
    lines = []
    bundle = export(
        "demo",
        tmp_path / "bundle",
        calibration_audio=tmp_path / "a.wav",
        progress=lines.append,
    )
    before, after = verify(demo, "demo"), verify(bundle, "demo")
    assert after["passed"] and after["hidden_snr_db"] > before["hidden_snr_db"] + 2
    for ours, plain in zip(after["audio"], before["audio"], strict=True):
        assert ours["snr_db"] > plain["snr_db"] + 1
    sizes = [
        {p.name: p.stat().st_size for p in b.glob("*.pte")} for b in (bundle, demo)
    ]
    assert sizes[0] == sizes[1] and not any(p.is_dir() for p in bundle.iterdir())
    assert any("part 1 of" in line for line in lines)
    assert lines[-1].startswith("Calibrated on 1.") and "better" not in lines[-1]


def test_export_says_when_calibration_would_help(demo_run):
    assert "With --calibration-audio, four bits" in demo_run.stderr


@pytest.mark.parametrize("model", ["SMALL_TTS_VOICES", "SMALL_HIBIKI_2B"])
def test_every_layer_is_recorded_from_its_first_frame(tmp_path, wav, model):
    """With a voice, and with depth steps that share their weights."""
    config, mimi = getattr(seeded, model), seeded.small_mimi([32, 30])
    checkpoint = open_model(seeded.write_checkpoint(tmp_path / "model", config, mimi))
    sample = Sample([wav])
    if checkpoint.config.lm.voice:
        voice = seeded.write_voice(tmp_path / "voice.safetensors", config, 0)
        sample = Sample(text="abc def", voice=voice)
    job = Job(tmp_path / "model", tmp_path, sample=sample)
    specs = plan_programs(checkpoint, checkpoint.config.lm)
    said = record_inputs(job, checkpoint, specs, tmp_path, lambda _: None)
    assert "or more would be better" in said
    for spec in specs:
        module = load_program(checkpoint, spec).module
        assign_roles(module, spec.name, tmp_path)
        for linear in module.modules():
            if isinstance(linear, nn.Linear) and linear.out_features >= 8:
                file = role_of(linear).recording
                assert bool(file) == (spec.name not in ("encoder", "decoder"))
                assert not file or input_moments(file, linear.in_features)[0].any()


def test_a_recording_holds_what_the_layer_was_given(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("MOSHI_RECORD", str(tmp_path))
    with Session(demo) as session:
        rows = np.stack([session.score(4 * [i], 5 * [i]).hidden for i in range(9)])
    moments, count = input_moments(tmp_path / "temporal_0.heads.text", rows.shape[1])
    assert count == 9 and snr(rows.T @ rows, moments.numpy()) > 35
    assert snr(rows[1:].T @ rows[1:], moments.numpy()) < 35

    monkeypatch.setenv("MOSHI_RECORD", str(tmp_path / "absent"))
    result = runner("--model_path", demo, "--audio_path", EMBEDDED / "clip.wav")
    assert_clean_failure(result, "cannot write", "absent")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibration_text": "one"}, "takes `calibration_audio`"),
        ({"calibration_voice": EMBEDDED / "clip.wav"}, "needs `calibration_audio`"),
        ({"calibration_audio": EMBEDDED / "clip.wav", "quantize": "int8"}, "4 or 6"),
        ({"calibration_audio": EMBEDDED / "clip.wav", "codec_only": True}, "codec"),
        ({"quantize": "int6", "backend": "xnnpack"}, "6-bit"),
        ({"quantize": "int6", "backend": "coreml"}, "6-bit"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, options, words):
    with pytest.raises(MoshiError, match=words):
        export("demo", tmp_path / "bundle", **options)
    assert not list(tmp_path.iterdir())
