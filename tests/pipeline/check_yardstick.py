# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Each preset on a trained transformer. `.ci/yardstick` runs this: it downloads one."""

import json
import shutil
from functools import cache

import pytest
from safetensors.torch import load_file, save_file

from benchmarks import yardstick
from examples.models.moshi.cli.verify import format_report
from examples.models.moshi.pipeline.reference import trace_reference
from examples.models.moshi.pipeline.verify import verify

from ..support.comparing import swap_halves


@pytest.fixture(scope="module")
def checkpoint(work):
    return yardstick.write_checkpoint(work / "yardstick" / "checkpoint")


@pytest.fixture(scope="module", autouse=True)
def _one_reference_run():
    """Every `verify` here is of the same clip, so Kyutai's code runs once a checkpoint."""
    traces = {}

    def trace(opened, *rest):
        if opened.source.folder not in traces:
            traces[opened.source.folder] = trace_reference(opened, *rest)
        return traces[opened.source.folder]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{verify.__module__}.trace_reference", trace)
        yield


bundle_of = cache(yardstick.export_variant)


@cache
def kl(checkpoint, variant):
    score = yardstick.score(bundle_of(checkpoint, variant))
    print(variant, score)
    return score.kl


def test_in_float_it_agrees_with_transformers(checkpoint):
    score = yardstick.score(bundle_of(checkpoint, "none"))
    assert abs(score.kl) < 1e-6 and score.top1 == 1


@pytest.mark.parametrize(
    ("variant", "least", "most"),
    [
        ("int8", 1e-4, 0.015),
        ("int6", 0.005, 0.04),
        ("int4", 0.05, 0.25),
        ("int4-1min", 0.02, 0.16),
    ],
)
def test_each_preset_costs_what_it_should_and_verifies(
    checkpoint, variant, least, most
):
    assert least < kl(checkpoint, variant) < most
    report = verify(bundle_of(checkpoint, variant), checkpoint)
    assert report["passed"], format_report(report)


def test_five_seconds_of_calibration_are_no_worse_than_none(checkpoint):
    assert (
        kl(checkpoint, "int4-1min") < kl(checkpoint, "int4-5s") < kl(checkpoint, "int4")
    )


@pytest.mark.parametrize("fault", ["window", "gate halves"])
def test_verify_tells_a_fault_from_four_bits(checkpoint, tmp_path, fault):
    """To the altered checkpoint, the good bundle is one with that fault."""
    altered = shutil.copytree(checkpoint, tmp_path / "checkpoint")
    if fault == "window":
        config = json.loads((altered / "config.json").read_text())
        (altered / "config.json").write_text(json.dumps(config | {"context": 32}))
    else:
        state = load_file(checkpoint / "model.safetensors")
        name = "transformer.layers.2.gating.linear_in.weight"
        save_file(
            state | {name: swap_halves(state[name])}, altered / "model.safetensors"
        )
    report = verify(bundle_of(checkpoint, "int4-1min"), altered)
    assert report["next"] == ['`quantize="int6"`']
    assert report["faults"] == ["temporal"], format_report(report)
