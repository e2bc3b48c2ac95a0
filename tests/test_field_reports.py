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

from .conftest import call
from .oracle import snr
from .test_kernel import LEAST_SNR, Case, plain_attention


@pytest.mark.parametrize("preset", ["int8", "int4"])
def test_no_preset_changes_the_encoders_codes(demo_bundles, pcm, preset):
    def round_trip(bundle):
        with Session(bundle) as session:
            frames = pcm[: 60 * session.frame_size].reshape(60, -1)
            codes = [session.encode(frame) for frame in frames]
            return codes, np.concatenate([session.decode(frame) for frame in codes])

    exact, rough = round_trip(demo_bundles["none"]), round_trip(demo_bundles[preset])
    assert rough[0] == exact[0]
    assert snr(exact[1], rough[1]) < 80  # the control: the decoder is quantized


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
    assert snr(plain_attention(case, qkv)[3000:], ours[3000:]) > LEAST_SNR[cache]


@pytest.mark.parametrize(
    "option",
    [{"qlinear": "8da3w"}, {"qlinear_codec": "8da2w"}, {"qembedding": "2w"}],
    ids=str,
)
def test_no_flag_goes_below_4_bits(tmp_path, option):
    with pytest.raises(MoshiError, match="must be one of .*4w"):
        export("demo", tmp_path / "bundle", **option)
