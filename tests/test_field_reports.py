# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Faults that other ports of these models have had, and that no other test rules out."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from examples.models.moshi import MoshiError, Session, export
from examples.models.moshi.source import EMBEDDED

from . import oracle
from .conftest import call
from .test_kernel import LEAST_SNR, Case, plain_attention


def test_the_default_preset_keeps_every_code_of_the_float_encoder(demo_bundles, pcm):
    speech = pcm[: 40 * oracle.FRAME]
    reference = oracle.run(EMBEDDED, speech, 0).input_codes
    noise = np.random.default_rng(0).normal(0, speech.std() / 100, len(speech))
    with Session(demo_bundles["int4"], max_tail=0) as session:
        assert session.run(speech).input_codes == reference
        # The control: an error of about an 8-bit layer's size changes them.
        assert session.run(speech + noise).input_codes != reference


@pytest.mark.parametrize("cache", ["fp32", "int8"])
def test_attention_is_as_accurate_over_3000_keys(sanitized, cache):
    case = Case(heads=1, kv_heads=1, head_dim=16, window=3000)
    generator = torch.Generator().manual_seed(0)
    qkv = 1.5 * torch.randn((3100, 1, 1, 3, 16), generator=generator)
    for isa in ("avx2", "dotprod", "scalar"):  # the first that this processor has
        command = (sanitized / "attention_driver", isa, cache, *astuple(case))
        result = call(*command, stdin=qkv.numpy().tobytes())
        if result.returncode != 77:
            break
    assert result.returncode == 0, result.stderr
    ours = np.frombuffer(result.stdout, np.float32).reshape(len(qkv), -1)
    full = plain_attention(case, qkv)[3000:]
    assert oracle.snr(full, ours[3000:]) > LEAST_SNR[cache]


@pytest.mark.parametrize(
    "option",
    [{"qlinear": "8da3w"}, {"qlinear_codec": "8da2w"}, {"qembedding": "2w"}],
    ids=str,
)
def test_no_flag_goes_below_4_bits(tmp_path, option):
    with pytest.raises(MoshiError, match="must be one of .*4w"):
        export("demo", tmp_path / "bundle", **option)
