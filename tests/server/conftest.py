# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

import pytest

from examples.models.moshi import export

from .support import named


@pytest.fixture(scope="session")
def small(family, work):
    """For the job: the demo, STT and TTS, from the programs that `make test` kept."""
    folder = work / "small"
    folder.mkdir()
    demo = export("demo", folder / "demo")
    return [demo, *named(folder, stt=family.stt.bundle, tts=family.tts.bundle)]
