# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `demo` verb: the embedded model, from checkpoint to speech, with no network."""

from collections.abc import Callable
from pathlib import Path

from ..common.source import EMBEDDED
from ..export_moshi import export
from ..runtime.native import library_path
from .run import run_file

_NEXT = """
That was a self-test: a tiny model that knows ten words. For the real translator:

  executorch-moshi export --model kyutai/hibiki-1b-pytorch-bf16 --output-dir hibiki
  executorch-moshi run hibiki --input french.wav --output english.wav"""


def demo(output_dir: str | Path, progress: Callable[[str], None]) -> None:
    library_path()  # a missing compiler shows before the export, not after
    bundle = export("demo", output_dir, progress=progress)
    clip, speech = EMBEDDED / "clip.wav", bundle / "demo.wav"
    progress(f"\nTranslating the French digits in {clip}\n")
    run_file(bundle, clip, speech)
    progress(f"The English speech is in {speech}")
    print(_NEXT)
