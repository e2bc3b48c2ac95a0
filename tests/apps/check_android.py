# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The Android app's manifest and resources, and the adb script."""

import json
import os
import re
import shutil
import sys

import pytest

from .support import ANDROID, APPS, attempt, link, run


def test_the_app_links_and_has_what_its_code_names(tmp_path):
    result = link(ANDROID / "app", "executorch.moshi.demo", tmp_path)
    assert (result.returncode, result.stdout) == (0, "")
    defined = {
        (kind, name)
        for kind, body in re.findall(
            r"static final class (\w+) \{(.*?)\}",
            (tmp_path / "executorch/moshi/demo/R.java").read_text(),
            re.DOTALL,
        )
        for name in re.findall(r"int (\w+)=", body)
    }
    code = "".join(p.read_text("utf-8") for p in ANDROID.glob("app/src/**/*.java"))
    used = set(re.findall(r"(?<![\w.])R\.(\w+)\.(\w+)", code))
    assert used and used <= defined

    badging = run("aapt2", "dump", "badging", tmp_path / "linked.apk")
    assert "launchable-activity: name='executorch.moshi.demo.MainActivity'" in badging
    assert set(
        re.findall(r"uses-permission: name='android.permission.(\w+)", badging)
    ) == {
        "RECORD_AUDIO",
        "MODIFY_AUDIO_SETTINGS",
        "INTERNET",
    }


def test_only_the_download_can_use_the_network():
    sources = [*ANDROID.glob("*/src/**/*.java"), *APPS.glob("ios/App/*.swift")]
    sources += APPS.glob("ios/Moshi/Sources/*/*.swift")
    names = r"javax?\.net|android\.net\.(?!Uri)|WebView|URLSession|import Network"
    users = {path.name for path in sources if re.search(names, path.read_text("utf-8"))}
    assert users == {"Download.java", "Download.swift"}


def test_a_missing_resource_does_not_link(tmp_path):
    module = tmp_path / "app"
    shutil.copytree(ANDROID / "app/src", module / "src")
    (module / "src/main/res/values/strings.xml").unlink()
    result = link(module, "executorch.moshi.demo", tmp_path)
    assert result.returncode and "string/app_name" in result.stdout


def test_the_library_manifest_links(tmp_path):
    result = link(
        ANDROID / "moshi", "executorch.moshi", tmp_path, "--warn-manifest-validation"
    )
    assert result.returncode == 0, result.stdout
    # Debian's aapt2 is from Android 10, and that element from Android 12.
    assert all("uses-native-library" in line for line in result.stdout.splitlines())


# A phone that is a folder of this machine.
ADB = """
import os, shutil, subprocess, sys
verb, *words = (
    word.replace("/data/local/tmp", os.environ["PHONE"]) for word in sys.argv[1:]
)
if verb == "shell":
    getprop = 'getprop() { case $1 in *abi) echo "$ABI";; *) echo "a $1";; esac; }; '
    sys.exit(subprocess.call(["sh", "-c", getprop + " ".join(words)]))
assert verb in ("push", "pull")
for source in words[words[0] == "--sync" : -1]:
    shutil.copy(source, words[-1])
"""


@pytest.fixture
def benchmark(native_build, tmp_path):
    adb = tmp_path / "adb"
    adb.write_text(f"#!{sys.executable}{ADB}")
    adb.chmod(0o755)

    def call(*arguments, abi="arm64-v8a"):
        path = f"{tmp_path}:{os.environ['PATH']}"
        return attempt(
            *(ANDROID / "benchmark.sh", "--build-dir", native_build, *arguments),
            env=os.environ | {"PATH": path, "PHONE": f"{tmp_path}/phone", "ABI": abi},
        )

    return call


def test_the_adb_script_runs_the_benchmark(benchmark, self_test, tmp_path):
    bundle = shutil.copytree(self_test, tmp_path / "my model's bundle")
    result = benchmark("--json", tmp_path / "r.json", bundle, "--bench_frames", "7")
    assert result.returncode == 0, result.stdout
    assert "a ro.soc.model" in result.stdout and "p99" in result.stdout
    assert json.loads((tmp_path / "r.json").read_text())["frames"] == 7


def test_the_adb_script_says_what_is_wrong(benchmark, self_test, tmp_path):
    for result, words in [
        (benchmark(tmp_path), "has no manifest.json"),
        (benchmark(), "name a bundle"),
        (benchmark("--json"), "--json needs a value"),
        (benchmark(self_test, abi="x86_64"), "the phone is x86_64"),
        (benchmark(self_test, "--seed", "it's $two"), 'not "it\'s $two"'),
    ]:
        assert result.returncode and words in result.stdout, result.stdout
