# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Each layer uses only those below it, as docs/internals.md draws them."""

import ast
import re
from pathlib import Path

import pytest

from .conftest import ROOT

FOLDER = ROOT / "examples/models/moshi"
# From the top. Names on one line may not use each other.
PYTHON = [
    "apps __init__ __main__",
    "export_moshi",
    "cli",
    "server",
    "pipeline",
    "backends",
    "programs",
    "checkpoint",
    "model mimi",
    "modules",
    "runtime",
    "common",
]
CPP = ["cli", "api", "live", "tasks", "core", "bundle kernels", "common", "include"]

SOURCES = {path.relative_to(FOLDER): path.read_text() for path in FOLDER.rglob("*.py")}


def points_up(layers, source, target):
    rank = {name: i for i, line in enumerate(layers) for name in line.split()}
    return source != target and rank[target] <= rank[source]


def layer(path):
    return path.parts[0].removesuffix(".py")


def imports(path, text):
    """The first name of each import, inside functions too, and whether it is ours."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from ((name.name.split(".")[0], False) for name in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0], False
        elif isinstance(node, ast.ImportFrom):
            start = [*path.parts[: -node.level], *filter(None, [node.module])]
            for name in node.names:
                yield [*start, name.name][0].split(".")[0], True


def upward_imports(sources):
    return [
        f"{path} imports {name}"
        for path, text in sources.items()
        for name, ours in imports(path, text)
        if (
            points_up(PYTHON, layer(path), name)
            if ours
            else name in ("examples", "executorch_moshi")
        )
    ]


def upward_includes(sources):
    found = []
    for path, text in sources.items():
        for name in re.findall(r'#include "(.*)"', text):
            if points_up(
                CPP, layer(path), name.split("/")[0] if "/" in name else "include"
            ):
                found.append(f"{path} includes {name}")
        # Every layer sees the public header, for its structs, but not its functions.
        if layer(path) not in ("cli", "api", "include"):
            code = re.sub(r'//.*|"[^"]*"', "", text)
            found += [
                f"{path} calls {name}" for name in re.findall(r"\b(moshi_\w+)\(", code)
            ]
    return found


def test_no_import_points_upward():
    assert len(SOURCES) > 50 and upward_imports(SOURCES) == []


def test_no_include_points_upward():
    runner = FOLDER / "runner"
    files = [*runner.rglob("*.cpp"), *runner.rglob("*.h")]
    assert len(files) > 50
    assert upward_includes({p.relative_to(runner): p.read_text() for p in files}) == []


@pytest.mark.parametrize(
    ("check", "path", "text"),
    [
        (upward_imports, "common/a.py", "def f():\n from ..runtime.native import x"),
        (upward_imports, "pipeline/a.py", "from .. import cli"),
        (upward_imports, "model.py", "from .checkpoint import reader"),
        (upward_imports, "cli/a.py", "import executorch_moshi.common"),
        (upward_includes, "core/a.cpp", '#include "tasks/task.h"'),
        (upward_includes, "kernels/a.h", '#include "bundle/json.h"'),
        (upward_includes, "live/a.cpp", "moshi_pull(session);"),
    ],
)
def test_control_one_that_does_is_found(check, path, text):
    assert len(check({Path(path): text})) == 1


def test_running_needs_no_torch_and_the_product_no_test_library():
    for path, text in SOURCES.items():
        banned = {"unittest", "pytest"}
        if layer(path) in ("common", "runtime", "server", "cli"):
            banned |= {"torch", "executorch"}
        assert not banned & {name for name, _ in imports(path, text)}, path


def test_no_test_imports_another_and_no_benchmark_a_test():
    for path in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/*.py")]:
        lines = re.findall(r"^\s*(?:from|import) .*", path.read_text(), re.MULTILINE)
        banned = r"from \S*\.(test|check)_" if "tests" in path.parts else r"\btests\b"
        assert not [line for line in lines if re.search(banned, line)], path
