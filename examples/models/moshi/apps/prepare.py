# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Writes the folder that both apps carry as their self-test.

That is the embedded model's bundle, its clip as raw floats, and the right text.
"""

import argparse
import shutil
import sys
from pathlib import Path

from ..common.audio.reading import load_audio
from ..common.errors import MoshiError
from ..common.source import EMBEDDED
from ..export_moshi import export


def add_clip(bundle: Path) -> None:
    load_audio(EMBEDDED / "clip.wav").astype("<f4").tofile(bundle / "clip.f32")
    shutil.copyfile(EMBEDDED / "clip.txt", bundle / "clip.txt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    try:
        add_clip(export("demo", parser.parse_args().folder))
    except (MoshiError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
