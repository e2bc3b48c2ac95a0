# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The docs' examples run, and their links lead somewhere."""

import re
import shutil
import sys

import pytest

from examples.models.moshi.source import EMBEDDED

from .conftest import ROOT, call

PAGES = [
    ROOT / "README.md",
    *ROOT.glob("docs/*.md"),
    ROOT / "examples/models/moshi/README.md",
]


def test_python_examples_translate_the_clip(demo_bundles, tmp_path):
    """All but the first, which is the export that `demo_bundles` has done."""
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
    )
    shutil.copytree(demo_bundles["int4"], tmp_path / "bundle")
    shutil.copy(EMBEDDED / "clip.wav", tmp_path / "french.wav")
    assert len(examples) == 3
    for example in examples[1:]:
        script = f"import os, sys; os.chdir({str(tmp_path)!r})\n{example}assert 'torch' not in sys.modules"
        result = call(sys.executable, "-c", script)
        assert result.returncode == 0, result.stderr
        assert (EMBEDDED / "clip.txt").read_text().strip() in result.stdout.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(
        r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
