# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A bundle that is not what was exported is refused by name, or else gives no wrong answer."""

import ctypes
import json
import os
import random
import shutil
import signal
import time
from collections import Counter

import numpy as np
import pytest

from examples.models.moshi import MoshiError, Session, bundle_info, check_bundle, cli
from examples.models.moshi.cli.codes import encode_file
from examples.models.moshi.common.bundle.manifest import manifest_checksum
from examples.models.moshi.common.source import EMBEDDED
from examples.models.moshi.runtime import c_api
from testbed import speech

from ...conftest import assert_clean_failure, edit_manifest, reseal, runner
from ...conftest import cli as command

PCM = speech.seconds(0.4, seed=1)


@pytest.fixture
def bundle(demo, tmp_path):
    return shutil.copytree(demo, tmp_path / "bundle")


def answer(bundle):
    with Session(bundle, max_tail=0) as session:
        output = session.run(PCM)
    return output.text, output.frames, output.audio.tobytes()


def flip(path, at=-100):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def spoilt(data, choose):
    """Of the same size: a flipped bit, a changed digit, a lost sector, or a moved one."""
    data, at = bytearray(data), choose.randrange(len(data))
    size = min(choose.choice([1, 8, 512, 4096]), len(data) - at)
    kind = choose.randrange(5)
    if kind == 0:
        data[at] ^= 1 << choose.randrange(8)
    elif kind == 1:
        at = next((i for i in range(at, len(data)) if data[i] in b"0123456789"), at)
        data[at] = choose.choice(b"0123456789")
    elif kind == 2:
        data[at : at + size] = data[:size]
    else:
        data[at : at + size] = bytes(size) if kind == 3 else choose.randbytes(size)
    return data


def sweep(bundle, names, count):
    choose, right, outcomes = random.Random(0), answer(bundle), Counter()
    while outcomes.total() < count:
        path = bundle / choose.choice(names)
        whole = path.read_bytes()
        if (data := spoilt(whole, choose)) == whole:
            continue
        path.write_bytes(data)
        try:
            outcomes["same" if answer(bundle) == right else "wrong"] += 1
        except MoshiError as error:
            outcomes["named" if path.name in str(error) else str(error)] += 1
        path.write_bytes(whole)
    return outcomes


def test_a_thousand_damaged_bundles(bundle):
    names = json.loads((bundle / "manifest.json").read_text())["files"]
    outcomes = sweep(bundle, [*names, *4 * ["manifest.json"]], 1000)
    assert outcomes.keys() == {"named", "same"} and outcomes["named"] > 800


def test_control_without_checksums_damage_goes_unnoticed(demo, tmp_path):
    bundle = shutil.copytree(demo, tmp_path / "bundle")
    right, path = answer(bundle), bundle / "decoder.pte"
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    path.write_bytes(data)
    assert answer(reseal(bundle)) != right


def test_every_full_check_names_any_file(bundle):
    assert check_bundle(bundle)
    assert b"every file matches" in command("info", bundle, "--check").stdout
    assert runner("--model_path", bundle, "--check").returncode == 0
    flip(bundle / "ATTRIBUTION.md")
    assert answer(bundle)  # which no stream reads
    with pytest.raises(MoshiError, match="ATTRIBUTION.md is damaged"):
        check_bundle(bundle)
    assert_clean_failure(command("info", bundle, "--check"), "ATTRIBUTION.md")
    assert_clean_failure(runner("--model_path", bundle, "--check"), "ATTRIBUTION.md")


def test_a_released_bundle_is_checked_by_its_sizes(stored):
    assert check_bundle(stored / "demo") is False


def test_the_runners_hash_is_xxhashs_at_every_length(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    for length in [*range(100), 2**17 - 1, 2**17, 2**18 + 45]:
        (bundle / f"{length}.bin").write_bytes(random.Random(length).randbytes(length))
        manifest["checksums"][f"{length}.bin"] = None
    assert check_bundle(reseal(bundle, manifest))
    flip(bundle / "1.bin", 0)
    with pytest.raises(MoshiError, match="1.bin is damaged"):
        check_bundle(bundle)


def test_a_manifests_checksum_is_of_its_values_and_not_their_layout(bundle):
    path, choose = bundle / "manifest.json", random.Random(0)
    manifest = json.loads(path.read_text())
    numbers = [choose.gauss(0, 1) * 10 ** choose.randint(-9, 12) for _ in range(500)]
    manifest["é🙂"] = [numbers, -1e30, -0.0, 1e300, 2.5, 10000.0, True, None, {}, ""]
    manifest["checksum"] = manifest_checksum(manifest)
    text = json.dumps(manifest, sort_keys=True, ensure_ascii=False, indent="\t")
    text = text.replace("10000.0,", "1e4,")
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert check_bundle(bundle)


def bytes_read_by(action):
    def count():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    before = count()
    action()
    return count() - before


@pytest.mark.parametrize("place", ["cache", "bundle"])
def test_a_pass_is_remembered_until_a_file_changes(
    bundle, tmp_path, monkeypatch, place
):
    answer(bundle)
    (tmp_path / "file").touch()  # in which no folder can be made, even by root
    cache = tmp_path / ("cache" if place == "cache" else "file")
    monkeypatch.setenv("EXECUTORCH_MOSHI_CACHE", str(cache))
    names = set(os.listdir(bundle))
    time.sleep(3.1)  # files that have just changed are not trusted
    first, second = (bytes_read_by(lambda: Session(bundle).close()) for _ in range(2))
    assert first > 2_000_000 and second < 200_000
    assert (set(os.listdir(bundle)) == names) == (place == "cache")
    status = (bundle / "decoder.pte").stat()
    flip(bundle / "decoder.pte")
    os.utime(bundle / "decoder.pte", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(MoshiError, match="decoder.pte is damaged"):
        Session(bundle)


def test_a_bundle_works_where_nothing_can_be_written(bundle, demo, monkeypatch):
    right = answer(demo)
    monkeypatch.setenv("EXECUTORCH_MOSHI_CACHE", "/proc/none")
    (bundle / ".checked" / "in the way").mkdir(parents=True)  # root ignores modes
    for path in [*bundle.iterdir(), bundle]:
        path.chmod(0o555)
    time.sleep(3.1)
    assert answer(bundle) == answer(bundle) == right


@pytest.mark.parametrize("name", ["encoder.pte", "temporal_0.pte", "decoder.pte"])
def test_numbers_that_go_bad_end_the_stream(hibiki_bundle, tmp_path, name):
    bundle = shutil.copytree(hibiki_bundle, tmp_path / "bundle")
    words = np.fromfile(bundle / name, "<f4", (bundle / name).stat().st_size // 4)
    # Inside every long run of what can only be weights.
    likely = (np.abs(words) > 1e-6) & (np.abs(words) < 10)
    words[np.convolve(likely, np.ones(256), "same") == 256] = np.nan
    with (bundle / name).open("r+b") as file:
        file.write(words.tobytes())
    with Session(reseal(bundle)) as session:
        for attempt in (lambda: session.run(PCM), lambda: list(session.pull())):
            with pytest.raises(MoshiError, match=f"{name} gave NaN"):
                attempt()


def places(value, path=()):
    yield path
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


def test_no_manifest_gives_any_command_a_traceback(bundle, stored, tmp_path, capsys):
    wrong = [None, True, -1, 0, 1.5, 10**30, "", "x", [], [None], {}, {"a": []}]
    short, whole = tmp_path / "a.wav", (bundle / "manifest.json").read_text()
    short.write_bytes((EMBEDDED / "clip.wav").read_bytes()[:4000])
    (tmp_path / "a.mimi").write_bytes((stored / "clip.mimi").read_bytes()[:16])
    verbs = [
        ["info", "--check", "--memory", "1"],
        ["run", "--input", short, "--max-tail", "0"],
        ["encode", "--input", short, "--output", tmp_path / "b.mimi"],
        ["decode", "--input", tmp_path / "a.mimi", "--output", tmp_path / "b.wav"],
        ["bench", "--frames", "1", "--warmup", "0", "--input", tmp_path],
        ["verify", "--model", tmp_path],
    ]
    every = list(places(json.loads(whole)))[1:]
    choose, statuses = random.Random(0), Counter()
    handlers = {n: signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGHUP)}
    for *parents, key in [p for p in every if len(p) == 1] + choose.sample(every, 60):
        owner = manifest = json.loads(whole) | {"checksum": None}
        for parent in parents:
            owner = owner[parent]
        owner[key] = choose.choice(wrong)
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        for verb, *flags in verbs:
            status = cli.main([verb, str(bundle), *map(str, flags)])
            message = capsys.readouterr().err
            assert status == 0 or message.splitlines()[-1].startswith("error: ")
            statuses[verb, status] += 1
    for number, handler in handlers.items():
        signal.signal(number, handler)
    assert (
        min(statuses[verb, status] for verb, *_ in verbs[:4] for status in (0, 1)) > 5
    )


@pytest.mark.parametrize("key", ["quantization", "target", "sample_rate", "frame_size"])
def test_a_field_of_the_wrong_type_is_named(demo, tmp_path, key):
    bundle = edit_manifest(demo, tmp_path / "b", lambda m: m.update({key: "x"}))
    with pytest.raises(MoshiError, match=f'"{key}" is missing or invalid'):
        bundle_info(bundle)


def test_a_whole_number_may_be_written_with_a_point(bundle, tmp_path):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    output = tmp_path / "a.mimi"
    encode_file(bundle, EMBEDDED / "clip.wav", output)
    assert output.stat().st_size > 8


def test_info_gives_the_memory_that_an_app_is_told(demo, stored, family):
    for bundle in (demo, stored / "demo", family.tts_voices.bundle):
        sums, info = (ctypes.c_int64(), ctypes.c_int64()), bundle_info(bundle)
        c_api.library().moshi_bundle_memory(bytes(bundle), *map(ctypes.byref, sums))
        assert [s.value for s in sums] == [info["mapped_bytes"], info["private_bytes"]]
    ours, delegated = bundle_info(demo), bundle_info(stored / "demo")
    assert ours["mapped_bytes"] == ours["memory"]["weights"] > delegated["mapped_bytes"]


def test_a_bundle_from_a_newer_executorch_is_named_so(demo, tmp_path, caplog):
    bundle = edit_manifest(demo, tmp_path / "b", lambda m: m.update(executorch="9.0.0"))
    assert answer(demo) and not caplog.text
    assert answer(bundle) and "ExecuTorch 9.0.0, which is newer" in caplog.text
    (bundle / "decoder.pte").write_bytes(bytes((demo / "decoder.pte").stat().st_size))
    result = runner("--model_path", reseal(bundle), "--bench")
    assert_clean_failure(result, "ExecuTorch 9.0.0, which is newer", "decoder.pte")
