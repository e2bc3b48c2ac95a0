# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""QNN bundles on Qualcomm's x86 emulator of the HTP. .ci/qnn provides the SDK."""

import json
import os

import numpy as np
import pytest
import soundfile

from examples.models.moshi import MoshiError, Session, export, load_audio
from examples.models.moshi.source import EMBEDDED

from . import oracle, speech
from .conftest import assert_clean_failure, cli, runner
from .relower import edit_manifest

CLIP = EMBEDDED / "clip.wav"
TRANSLATION = (EMBEDDED / "clip.txt").read_text().split()

needs_sdk = pytest.mark.skipif(
    not os.environ["QNN_SDK_ROOT"], reason="QNN_SDK_ROOT is empty; .ci/qnn runs this"
)
