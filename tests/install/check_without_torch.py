# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A machine that only runs bundles, set up as docs/library.md says."""

import re
import subprocess
import urllib.request

import pytest

from .support import CLIP, PROJECT, ROOT, WORDS, Environment

LINES = (ROOT / "requirements-run.txt").read_text().splitlines()
REQUIREMENTS = [line for line in LINES if not line.startswith("#")]


@pytest.fixture(scope="module")
def light(packages, installed, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("light"), REQUIREMENTS)
    environment.install("--no-deps", packages["wheel"])
    assert not any(map(environment.can_import, ("torch", "executorch", "cmake")))
    environment.variables["EXECUTORCH_MOSHI_RUNNER"] = str(installed / "sdk")
    environment.variables["CXX"] = "false"
    (environment.folder / "bundle").symlink_to(installed / "bundle")
    return environment


def start(environment, *arguments, **variables):
    return subprocess.Popen(
        [environment.python.with_name("executorch-moshi"), *arguments],
        cwd=environment.folder,
        env=environment.variables | variables,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_list_is_part_of_the_projects():
    assert set(REQUIREMENTS) < set(PROJECT["dependencies"])


def test_the_verbs_that_use_a_bundle_work(light):
    verb = ("executorch-moshi", "run", "bundle", "--input", CLIP, "--output", "a.mp3")
    assert light.run(*verb).split() == WORDS
    assert "translation" in light.run("executorch-moshi", "info", "bundle", "--check")
    light.run("executorch-moshi", "bench", "bundle", "--frames", "4", "--warmup", "0")


def test_nothing_below_the_exporter_imports_what_the_list_lacks(light):
    """Inside functions too, for the paths that no test here takes."""
    names = set()
    for layer in ("cli", "server", "runtime", "common"):
        for path in (light.site / "executorch_moshi" / layer).glob("*.py"):
            pattern = r"^ *(?:import (\w+)|from (\w+)[\w.]* import )"
            names |= set(map("".join, re.findall(pattern, path.read_text(), re.M)))
    script = "import importlib.util as u, sys; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"
    missing = light.run("python", "-c", script, *sorted(names)).split()
    assert missing == ["cmake", "matplotlib", "ninja"]


def test_the_server_translates(light):
    with start(light, "serve", "bundle", "--port", "0") as server:
        try:
            said = server.stderr.readline()
            address = re.search(r"http://127\.0\.0\.1:\d+", said)
            assert address, said
            head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.wav"'
            request = urllib.request.Request(
                f"{address[0]}/v1/audio/translations",
                head + b"\r\n\r\n" + CLIP.read_bytes() + b"\r\n--edge--\r\n",
                {"Content-Type": "multipart/form-data; boundary=edge"},
            )
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(request, timeout=120) as answer:
                assert " ".join(WORDS) in answer.read().decode()
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (("export", "--model", "demo", "--output-dir", "new"), {}, "pip install ."),
        (("demo",), {}, "pip install ."),
        (("verify", "bundle", "--model", "demo"), {}, "pip install ."),
        (("bench", "bundle", "--frames", "4", "--plot", "a.png"), {}, "matplotlib"),
        (("run", "bundle", "--input", CLIP), {"EXECUTORCH_MOSHI_RUNNER": ""}, "an SDK"),
    ],
)
def test_the_rest_says_what_it_lacks(light, arguments, variables, words):
    before = set(light.folder.iterdir())
    with start(light, *arguments, **variables) as process:
        said = process.stderr.read()
    assert process.returncode == 1 and "Traceback" not in said
    assert said.splitlines()[-1].startswith("error: ") and words in said
    assert set(light.folder.iterdir()) == before
