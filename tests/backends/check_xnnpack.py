# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""`--backend xnnpack`: the same answers, and programs for ExecuTorch's own runtime."""

import sys

import pytest

from examples.models.moshi import bundle_info, export
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.common.source import EMBEDDED
from examples.models.moshi.pipeline.verify import verify
from examples.models.moshi.programs.plan import plan_programs
from testbed import oracle

from ..conftest import call, run_greedily
from ..support.sharing import write_shared
from .relower import job_for

# It runs each program once, in a process that knows nothing of ours.
STOCK_RUNTIME = """
import pathlib, sys, torch
from executorch.runtime import Runtime

for path in pathlib.Path(sys.argv[1]).glob("*.pte"):
    method = Runtime.get().load_program(path).load_method("forward")
    meta, types = method.metadata, {1: torch.int8, 3: torch.int32, 4: torch.int64}
    inputs = [meta.input_tensor_meta(i) for i in range(meta.num_inputs())]
    zeros = [torch.zeros(i.sizes(), dtype=types.get(i.dtype())) for i in inputs]
    assert all(output.isfinite().all() for output in method.execute(zeros))
    print(path.stem)
"""


@pytest.fixture(scope="module")
def bundle(work):
    return export("demo", work / "xnnpack", backend="xnnpack", qlinear_codec="8da8w")


def test_float_frames_are_kyutais(moshi_checkpoint, pcm, wav, tmp_path):
    bundle = export(
        moshi_checkpoint, tmp_path / "b", quantize="none", backend="xnnpack"
    )
    reference = oracle.run(moshi_checkpoint, pcm)
    ours, audio = run_greedily(bundle, "--audio_path", wav)
    assert ours["frames"] == reference.frames
    assert oracle.snr(reference.audio, audio) > 80
    assert ours["frames"] != oracle.run(moshi_checkpoint, pcm, context=9).frames


def test_four_bits_translate_and_verify(bundle):
    record, _ = run_greedily(bundle, "--audio_path", EMBEDDED / "clip.wav")
    assert record["text"].split() == (EMBEDDED / "clip.txt").read_text().split()
    assert verify(bundle, "demo")["passed"]


def test_no_matrix_product_is_left_outside_xnnpack(bundle):
    light = "add cat eq _to_copy embedding argmax sum ring_attention".split()
    info = bundle_info(bundle)
    assert info["backend"] == "xnnpack"
    for program in info["programs"]:
        assert {n.split("::")[1] for n in program["other_operators"]} <= set(light)


def test_stock_attention_needs_none_of_our_operators(bundle, tmp_path):
    checkpoint, job = open_model("demo"), job_for(backend="xnnpack", attention="inputs")
    names = {"encoder", "embedding", "temporal_0", "depth_0", "decoder"}  # each kind
    for spec in plan_programs(checkpoint, checkpoint.config.lm):
        if spec.name in names:
            write_shared(job, checkpoint, spec, tmp_path)
    result = call(sys.executable, "-c", STOCK_RUNTIME, tmp_path)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.decode().split()) == names
    # The control.
    assert "moshi::" in call(sys.executable, "-c", STOCK_RUNTIME, bundle).stderr
