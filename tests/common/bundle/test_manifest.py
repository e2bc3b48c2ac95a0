# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Which manifests the runner takes, and how it refuses the others."""

import json
import shutil

import pytest

from examples.models.moshi import MoshiError, Session, bundle_info

from ...support.comparing import edit_json


def named(name):
    def edit(folder, text):
        if "/" not in name:
            (folder / "tokenizer.model").rename(folder / name)
        edits = {"tokenizer": name, "checksum": None, "checksums": None}
        return json.dumps(json.loads(text) | edits).encode()

    return edit


def replaced(old, new):
    return lambda _, text: text.replace(old, new, 1).encode()


MANIFESTS = {
    "a name with spaces and accents": (named("é 🙂\u00a0.json"), None),
    "a hidden name": (named(".words"), "tokenizer"),
    "a name with a line break": (named("a\nb"), "tokenizer"),
    "a name with a backslash": (named("a\\b"), "tokenizer"),
    "a path": (named("./tokenizer.model"), "tokenizer"),
    "a byte order mark": (lambda _, text: text.encode("utf-8-sig"), None),
    "UTF-16": (lambda _, text: text.encode("utf-16"), "is UTF-16"),
    "a key twice": (replaced("{", '{"format_version": 3,'), "a key twice"),
    "NaN": (replaced("{", '{"note": NaN,'), "not valid JSON"),
    "a leading zero": (replaced('version": ', 'version": 0'), "not valid JSON"),
    "an unknown key": (replaced('"checksum":', '"checksum": null, "note":'), None),
    "an edit": (replaced("{", '{"note": [1e3, null],'), "damaged.*if you edited"),
    "version 0": (replaced('version": 3', 'version": 0'), "export the bundle again"),
    "a later version": (replaced('version": 3', 'version": 99'), "version 99.*upgrade"),
}


@pytest.mark.parametrize("case", MANIFESTS)
def test_a_manifest_is_taken_or_refused(moshi_bundle, tmp_path, case):
    edit, message = MANIFESTS[case]
    folder = shutil.copytree(moshi_bundle, tmp_path / "bundle")
    path = folder / "manifest.json"
    path.write_bytes(edit(folder, path.read_text()))
    if message:
        with pytest.raises(MoshiError, match=message):
            bundle_info(folder)
    else:
        assert bundle_info(folder)


@pytest.fixture
def bundle(hibiki_bundle, tmp_path):
    return shutil.copytree(hibiki_bundle, tmp_path / "bundle")


ESCAPES = ("../x", "/x", "a/../../x", "..\\x", "..", ".", "", "x\0", 7)


@pytest.mark.parametrize("key", ["file", "tokenizer"])
def test_a_name_in_a_manifest_stays_in_its_folder(bundle, key):
    manifest = json.loads((bundle / "manifest.json").read_text())
    owner = manifest["programs"][0] if key == "file" else manifest
    for name in (*ESCAPES, f"../bundle/{owner[key]}"):
        owner[key] = name
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        with pytest.raises(MoshiError, match=f'"{key}"'):
            Session(bundle)


def test_a_bundle_that_is_newer_or_mixed_with_another(bundle, moshi_bundle):
    shutil.copy(moshi_bundle / "encoder.pte", bundle)
    for reader in (bundle_info, Session):
        with pytest.raises(MoshiError, match="encoder.pte .*copy the bundle again"):
            reader(bundle)
    edit_json(bundle / "manifest.json", "format_version", 1000)
    for reader in (bundle_info, Session):
        with pytest.raises(MoshiError, match="version 1000.*upgrade"):
            reader(bundle)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: (16 << 20) * " " + "{}", "larger than 16 MB"),
        (lambda: json.dumps((1 << 21) * [0]), "more than 1048576 values"),
        (lambda: json.dumps(dict.fromkeys(range(2000))), "more than 1024 keys"),
        (lambda: 10**5 * "[", "nested more than 32 deep"),
        (lambda: '{"card": 1, "card": 2}', "a key twice"),
    ],
)
def test_the_runner_limits_a_manifest(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text())
    with pytest.raises(MoshiError, match=f"manifest.json .*{message}"):
        Session(tmp_path)


def test_a_manifest_saved_on_windows(bundle, hibiki_bundle, pcm):
    path = bundle / "manifest.json"
    edits = {"model": "é", "checksum": None}
    text = json.dumps(json.loads(path.read_text()) | edits, indent="\t")
    text = text.replace("\\u00e9", "Été 🙂").replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    with Session(bundle) as edited, Session(hibiki_bundle) as original:
        assert edited.run(pcm[:9600]).frames == original.run(pcm[:9600]).frames
    assert bundle_info(bundle)["model"] == "Été 🙂"
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(MoshiError, match="is UTF-16"):
        Session(bundle)
