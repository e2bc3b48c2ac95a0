# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The runner measures loudness as pyloudnorm does, which NVIDIA's code uses."""

import numpy as np
import pyloudnorm
import pytest

from testbed import speech

from ..conftest import call


@pytest.fixture
def levelled(sanitized):
    def level(pcm, rate=speech.RATE):
        stdin = pcm.astype(np.float32).tobytes()
        result = call(sanitized / "loudness_driver", rate, -24, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return np.frombuffer(result.stdout, np.float32)

    return level


@pytest.mark.parametrize("rate", [speech.RATE, 16000])
def test_the_gain_is_pyloudnorms(levelled, rate):
    said = speech.seconds(4)
    noise = np.random.default_rng(0).standard_normal(31234)
    hum = np.sin(np.arange(40000) / 100)
    pauses = np.concatenate([said, said / 10, 0 * said, said[:7777]])  # for both gates
    for pcm in (said, said / 30, said[12000:25000], noise, hum, pauses):
        gain = 10 ** ((-24 - pyloudnorm.Meter(rate).integrated_loudness(pcm)) / 20)
        np.testing.assert_allclose(levelled(pcm, rate), pcm * gain, rtol=1e-4)


def test_near_silence_is_not_turned_up(levelled):
    for pcm in (np.zeros(24000, np.float32), speech.seconds(1) / np.float32(1e5)):
        assert np.array_equal(levelled(pcm), pcm)


def test_a_recording_shorter_than_a_block_is_levelled(levelled):
    noise = np.random.default_rng(0).standard_normal(6000)
    np.testing.assert_allclose(levelled(noise), levelled(noise / 50), rtol=1e-4)
