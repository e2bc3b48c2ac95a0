# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Vulkan bundles against the CPU's, on a runner that was built with that back end:

EXECUTORCH_MOSHI_RUNNER=FOLDER python -m pytest tests/backends/on_vulkan.py
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from examples.models.moshi import Model, Session, export
from examples.models.moshi.cli.verify import format_report
from examples.models.moshi.common.source import EMBEDDED
from examples.models.moshi.pipeline.verify import verify
from testbed import oracle, seeded

from ..conftest import assert_clean_failure, cli, runner

CLIP = EMBEDDED / "clip.wav"
TEXT = (EMBEDDED / "clip.txt").read_text().strip()
CONTEXT = seeded.SMALL_HIBIKI["context"]
MIN_DB = 80


@pytest.fixture(scope="module")
def demo(work):
    @cache
    def bundle(**options):
        folder = work / "-".join(["vulkan", *options.values()]).replace(",", "-")
        return export("demo", folder, backend="vulkan", **options)

    return bundle


@pytest.fixture(scope="module")
def small(hibiki_checkpoint, work):
    return export(
        hibiki_checkpoint, work / "small", backend="vulkan", quantize="none", shards=2
    )


def logits(session, seed=0, steps=3 * CONTEXT + 2):
    """Each step's, for tokens that are forced."""
    random = np.random.default_rng(seed)
    heard = 0 if session.task == "synthesis" else session._info.input_codebooks
    for _ in range(steps):
        tokens = random.integers(4, 60, heard + 1 + session.output_codebooks)
        scores = session.score(tokens[:heard], tokens[heard:])
        yield np.concatenate([scores.text_logits, scores.audio_logits.ravel()])


def step_dbs(cpu, gpu, voice=None):
    with Session(cpu) as theirs, Session(gpu) as ours:
        if voice:
            theirs.set_voice(voice)
            ours.set_voice(voice)
        pairs = zip(logits(theirs), logits(ours), strict=True)
        return np.array([oracle.snr(*pair) for pair in pairs])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"quantize": "int8", "accelerate": "temporal,depth,decoder,encoder"},
        {"attention": "kernel", "accelerate": "temporal"},
    ],
    ids=str,
)
def test_the_embedded_model_translates_its_clip_and_verifies(demo, options):
    bundle = demo(**options)
    result = cli("run", bundle, "--input", CLIP, "--temperature", 0)
    assert (result.returncode, result.stdout.decode().strip()) == (0, TEXT), result
    report = verify(bundle, "demo")
    assert report["passed"], format_report(report)


def test_float_logits_are_the_cpus_over_three_wraps(hibiki_bundle, small):
    assert step_dbs(hibiki_bundle, small).min() > MIN_DB


def test_control_a_ring_that_wraps_early_differs(hibiki_checkpoint, small, tmp_path):
    shorter = export(hibiki_checkpoint, tmp_path / "b", quantize="none", context=11)
    dbs = step_dbs(shorter, small)
    assert dbs[:11].min() > MIN_DB and dbs[11:].max() < MIN_DB


def test_two_streams_of_a_model_share_no_state(small):
    with Session(small) as session:
        alone = [list(logits(session, 0))]
        session.reset()  # with a full ring
        alone.append(list(logits(session, 1)))
    assert oracle.snr(alone[0][-1], alone[1][-1]) < 20
    with Model(small) as model:
        with model.session() as a, model.session() as b:
            turns = list(zip(logits(a, 0), logits(b, 1), strict=True))
        assert np.array_equal(np.swapaxes(turns, 0, 1), alone)
        # At once, and on the programs that were given back.
        with model.session() as a, model.session() as b, ThreadPoolExecutor() as pool:
            at_once = list(pool.map(list, (logits(a, 0), logits(b, 1))))
        assert np.array_equal(at_once, alone)


@pytest.mark.parametrize("name", ["hibiki_2b", "hibiki_zero", "stt", "tts_voices"])
def test_the_familys_float_logits_are_the_cpus(family, tmp_path, name):
    """Guidance, shared depth weights, grouped heads, a second head, and a voice."""
    model, voice = getattr(family, name), None
    if name == "tts_voices":
        voice = seeded.write_voice(tmp_path / "voice.safetensors", model.config, 0)
    gpu = export(
        model.checkpoint,
        tmp_path / "bundle",
        backend="vulkan",
        quantize="none",
        lora=model.adapter,
        guidance=name == "hibiki_2b",
    )
    assert step_dbs(model.bundle, gpu, voice).min() > MIN_DB


def test_four_bits_with_guidance_are_the_cpus(family, tmp_path):
    """The same integers and scales; only the CPU rounds its activations."""
    options = {"qlinear": "8da4w", "guidance": True}
    source = family.hibiki_2b.checkpoint
    cpu = export(source, tmp_path / "cpu", **options)
    gpu = export(source, tmp_path / "gpu", backend="vulkan", **options)
    floats = export(source, tmp_path / "floats", quantize="none", guidance=True)
    assert step_dbs(cpu, gpu).mean() > step_dbs(cpu, floats).mean() + 10


def test_a_machine_with_no_device_is_told_so(demo):
    no_driver = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], os.devnull)
    result = runner(
        *("--model_path", demo(), "--audio_path", CLIP), env=os.environ | no_driver
    )
    assert_clean_failure(result, "temporal_0.pte", "no device", "driver", "CPU")
