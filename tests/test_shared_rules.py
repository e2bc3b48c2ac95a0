# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Rules that both Python and C++ have, each held to one table of cases."""

import json
import re
import shutil

import pytest

from examples.models.moshi import MoshiError, Session, bundle_info
from examples.models.moshi.common import bundle, info, limits

from . import speech
from .conftest import ROOT, assert_clean_failure


@pytest.mark.parametrize(
    ("value", "file", "name"),
    [
        (bundle.FORMAT_VERSION, "runner/bundle/manifest.h", "kFormatVersion"),
        (limits.MAX_FILE_BYTES, "runner/bundle/json.cpp", "kMaxFileBytes"),
        (limits.MAX_SIZE, "runner/bundle/manifest.cpp", "kMaxSize"),
        (limits.MAX_CODEBOOKS, "runner/bundle/manifest.cpp", "kMaxCodebooks"),
        (limits.MAX_DELAY, "runner/bundle/manifest.cpp", "kMaxDelay"),
        (limits.MAX_SECONDS, "runner/bundle/manifest.cpp", "kMaxSeconds"),
        (limits.MAX_LOOKAHEAD, "runner/bundle/manifest.cpp", "kMaxLookahead"),
        (limits.MAX_TWO_STREAM_TEXT, "runner/bundle/manifest.cpp", "kMaxTwoStreamText"),
        (limits.MAX_SPEAKERS, "runner/bundle/manifest.cpp", "kMaxSpeakers"),
        (limits.MAX_HEAD_DIM, "runner/kernels/ring_attention.h", "kMaxHeadDim"),
        (limits.MAX_TOKENS_PER_STEP, "runner/kernels/ring_attention.h", "kMaxTokens"),
        (limits.LOUDEST, "runner/common/loudness.h", "kLoudest"),
        (info._RUNTIME_BYTES, "runner/bundle/manifest.cpp", "kRuntimeBytes"),
    ],
)
def test_a_limit_is_the_same_in_both(value, file, name):
    code = (ROOT / "examples/models/moshi" / file).read_text()
    base, shift = re.search(
        rf"constexpr \w+ {name} = (\d+)(?: << (\d+))?;", code
    ).groups()
    assert int(base) << int(shift or 0) == value


def named(name):
    def edit(folder, text):
        if "/" not in name:
            (folder / "vocabulary.json").rename(folder / name)
        edits = {"vocabulary": name, "checksum": None, "checksums": None}
        return json.dumps(json.loads(text) | edits).encode()

    return edit


def replaced(old, new):
    return lambda _, text: text.replace(old, new, 1).encode()


MANIFESTS = {
    "a name with spaces and accents": (named("é 🙂\u00a0.json"), None),
    "a hidden name": (named(".words"), "vocabulary"),
    "a name with a line break": (named("a\nb"), "vocabulary"),
    "a name with a backslash": (named("a\\b"), "vocabulary"),
    "a path": (named("./vocabulary.json"), "vocabulary"),
    "a byte order mark": (lambda _, text: text.encode("utf-8-sig"), None),
    "UTF-16": (lambda _, text: text.encode("utf-16"), "is UTF-16"),
    "a key twice": (replaced("{", '{"format_version": 2,'), "a key twice"),
    "NaN": (replaced("{", '{"note": NaN,'), "not valid JSON"),
    "an unknown key": (replaced('"checksum":', '"checksum": null, "note":'), None),
    "an edit": (replaced("{", '{"note": [1e3, null],'), "damaged.*if you edited"),
    "version 0": (replaced('version": 2', 'version": 0'), "export the bundle again"),
    "a later version": (replaced('version": 2', 'version": 99'), "version 99.*upgrade"),
}


@pytest.mark.parametrize("reader", [bundle_info, Session])
@pytest.mark.parametrize("case", MANIFESTS)
def test_a_manifest_is_taken_or_refused_by_both(moshi_bundle, tmp_path, case, reader):
    edit, message = MANIFESTS[case]
    folder = shutil.copytree(moshi_bundle, tmp_path / "bundle")
    path = folder / "manifest.json"
    path.write_bytes(edit(folder, path.read_text()))
    if message:
        with pytest.raises(MoshiError, match=message):
            reader(folder)
    else:
        assert reader(folder)


def test_a_replaced_output_keeps_its_permissions(program, moshi_bundle, wav, tmp_path):
    output = tmp_path / "out.wav"
    output.touch(0o600)
    assert program(moshi_bundle, wav, output, tmp_path / "j").returncode == 0
    assert output.stat().st_size > 9999 and output.stat().st_mode & 0o777 == 0o600


def test_a_link_to_a_new_file_is_written_through(program, moshi_bundle, wav, tmp_path):
    (tmp_path / "link").symlink_to("real.wav")
    assert program(moshi_bundle, wav, tmp_path / "link", tmp_path / "j").returncode == 0
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real.wav").is_file()


def test_two_names_for_one_new_file_are_refused(program, moshi_bundle, wav, tmp_path):
    result = program(moshi_bundle, wav, tmp_path / "out", f"{tmp_path}/./out")
    assert_clean_failure(result, "different files")
    assert not list(tmp_path.iterdir())


def test_the_runner_alone_drops_a_byte_order_mark_from_a_role(family):
    """Python passes text on as it is, so this holds for C, Java and Swift too."""
    with Session(family.personaplex.bundle, temperature=0) as session:

        def frames(role):
            session.set_prompt(role)
            return session.run(speech.seconds(1)).frames

        assert (
            frames("\ufeffBe a chef.\r\n")
            == frames("Be a chef.")
            != frames("Be a bee.")
        )
