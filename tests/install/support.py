# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""New environments that hold only the declared dependencies.

Those are links into this one, because installing PyTorch again takes minutes.
"""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent.parent
FOLDER = Path("examples/models/moshi")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CLIP = ROOT / FOLDER / "embedded" / "clip.wav"
WORDS = (ROOT / FOLDER / "embedded" / "clip.txt").read_text().split()


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def dependencies(requirements):
    """What these ask for, and what that asks for in turn."""
    waiting, seen = list(map(Requirement, requirements)), set()
    while waiting:
        wanted = waiting.pop()
        found = importlib.metadata.distribution(wanted.name)
        for extra in {"", *wanted.extras}:
            if (found.name, extra) not in seen:
                seen.add((found.name, extra))
                for need in map(Requirement, found.requires or []):
                    if not need.marker or need.marker.evaluate({"extra": extra}):
                        waiting.append(need)
    return [importlib.metadata.distribution(name) for name in {n for n, _ in seen}]


class Environment:
    def __init__(self, parent, requirements=PROJECT["dependencies"]):
        folder = parent / "mes essais é"
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        venv.create(folder / "venv", symlinks=True)
        (self.site,) = folder.glob("venv/lib/python*/site-packages")
        needed = dependencies(requirements)
        names = {file.parts[0] for found in needed for file in found.files}
        for name in names - {"..", "__pycache__"}:
            (self.site / name).symlink_to(Path(sysconfig.get_path("purelib")) / name)
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.variables["EXECUTORCH_MOSHI_CACHE"] = str(parent / "cache")
        assert not any(map(self.can_import, ("executorch_moshi", "examples", "moshi")))

    def install(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.python, "install", *arguments)

    def run(self, program, *arguments):
        command = (self.python.with_name(program), *arguments)
        return run(*command, cwd=self.folder, env=self.variables)

    def can_import(self, module):
        script = f"""
import importlib.util
try:
    print(bool(importlib.util.find_spec({module!r})))
except ImportError:
    print(False)
"""
        return self.run("python", "-c", script) == "True\n"
