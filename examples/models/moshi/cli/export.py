# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `export` and `demo` commands."""

import tempfile
from pathlib import Path
from typing import Any

from ..common.outputs import Outputs
from ..common.source import EMBEDDED
from ..pipeline.job import Job, make_job
from ..pipeline.steps import run_job
from ..runtime.native import library_path
from .console import say
from .run import run_file


def main(**options: Any) -> None:
    run_job(make_job(options), say)


_NEXT = """
That was a self-test: a tiny model that knows ten words. For the real translator:

  executorch-moshi export --model kyutai/hibiki-1b-pytorch-bf16 --output-dir hibiki
  executorch-moshi run hibiki --input french.wav --output english.wav"""


def demo(output_dir: str) -> None:
    """The embedded model, from checkpoint to speech, with no network."""
    library_path()  # a missing compiler shows before the export, not after
    bundle = run_job(Job("demo", output_dir), say)
    clip = EMBEDDED / "clip.wav"
    say(f"\nTranslating the French digits in {clip}\n")
    with tempfile.TemporaryDirectory() as work, Outputs(replace=False) as outputs:
        speech = Path(work, "demo.wav")
        run_file(bundle, clip, speech)
        outputs.open(bundle / speech.name).write(speech.read_bytes())
    say(f"The English speech is in {outputs.written[0]}")
    print(_NEXT)
