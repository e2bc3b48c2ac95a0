# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Checkpoints, bundles and text that are mistyped, mistaken, too large or misleading."""

import io
import json
import os
import pickle
import random
import shutil
import struct
import sys
import unicodedata
import zipfile

import pytest
import soundfile
from moshi.models import loaders

from examples.models.moshi import MoshiError, Session, bundle_info, export
from examples.models.moshi.checkpoint import limits
from examples.models.moshi.checkpoint.fields import Fields
from examples.models.moshi.checkpoint.lm_config import MOSHI_7B, parse_config
from examples.models.moshi.checkpoint.reader import open_checkpoint
from examples.models.moshi.cli.codes import decode_file
from examples.models.moshi.cli.run import run_file
from examples.models.moshi.modules.config import MimiConfig

from .conftest import assert_clean_failure, cli, runner
from .test_checkpoint import edit_json

FILES = (
    "config.json",
    "mimi.json",
    loaders.MOSHI_NAME,
    loaders.MIMI_NAME,
    loaders.TEXT_TOKENIZER_NAME,
)


@pytest.fixture
def folder(hibiki_checkpoint, tmp_path):
    return shutil.copytree(hibiki_checkpoint, tmp_path / "checkpoint")


@pytest.fixture
def bundle(hibiki_bundle, tmp_path):
    return shutil.copytree(hibiki_bundle, tmp_path / "bundle")


@pytest.mark.parametrize("file", FILES)
def test_any_file_may_be_a_pointer_empty_or_cut_short(folder, file):
    whole = (folder / file).read_bytes()
    for data, message in (
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"", "not valid JSON|download it again"),
        (whole[: len(whole) // 2], "not valid JSON|download it again|pieces"),
    ):
        (folder / file).write_bytes(data)
        with pytest.raises(MoshiError, match=f"{file} .*({message})"):
            open_checkpoint(folder)


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_never_loaded(folder, tmp_path):
    mark, archive = tmp_path / "mark", io.BytesIO()
    data = pickle.dumps(LeavesAMark(mark))
    with zipfile.ZipFile(archive, "w") as as_torch_saves:
        as_torch_saves.writestr("archive/data.pkl", data)
    (folder / loaders.MOSHI_NAME).rename(folder / "model.pt")
    with pytest.raises(MoshiError, match="only safetensors .* not model.pt"):
        open_checkpoint(folder)
    edit_json(folder / "config.json", "moshi_name", "model.pt")
    for saved in (data, archive.getvalue()):
        (folder / "model.pt").write_bytes(saved)
        with pytest.raises(MoshiError, match="model.pt is a pickle"):
            open_checkpoint(folder)
    assert not mark.exists()
    pickle.loads(data)  # the control
    assert mark.exists()


@pytest.mark.parametrize(
    ("start", "message"), [(b"GGUF\3\0\0\0", "GGUF"), (b"<!DOCTYPE html>", "web page")]
)
def test_another_kind_of_file_is_named(folder, start, message):
    (folder / loaders.MOSHI_NAME).write_bytes(start + bytes(100))
    with pytest.raises(MoshiError, match=message):
        open_checkpoint(folder)


ESCAPES = ("../x", "/x", "a/../../x", "..\\x", "..", ".", "", "x\0", 7)


@pytest.mark.parametrize(
    "key",
    ["moshi_name", "mimi_name", "tokenizer_name", "mimi_config_name", "lora_name"],
)
def test_a_name_in_a_config_stays_in_its_folder(folder, key):
    for name in ESCAPES:
        if (key, name) == ("lora_name", ""):  # which is no adapter, to Kyutai's loader
            continue
        edit_json(folder / "config.json", key, name)
        with pytest.raises(MoshiError, match=f"{key} must be .* in the same folder"):
            open_checkpoint(folder)


def test_a_models_signature_cannot_steer_the_search_for_a_voice(folder, bundle):
    edit_json(folder / "config.json", "model_id", {"sig": "/../../x", "epoch": 1})
    with pytest.raises(MoshiError, match="model_id"):
        open_checkpoint(folder)
    edit_json(bundle / "manifest.json", "voice", {"suffix": "/../../x", "dim": 1})
    with pytest.raises(MoshiError, match='"suffix"'):
        bundle_info(bundle)


@pytest.mark.parametrize("key", ["file", "tokenizer", "vocabulary"])
def test_a_name_in_a_manifest_stays_in_its_folder(bundle, key):
    manifest = json.loads((bundle / "manifest.json").read_text())
    owner = manifest["programs"][0] if key == "file" else manifest
    for name in (*ESCAPES, f"../bundle/{owner[key]}"):
        owner[key] = name
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        for reader in (bundle_info, Session):  # Python's, and the runner's
            with pytest.raises(MoshiError, match=f'"{key}"'):
                reader(bundle)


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
    ("file", "changes", "message"),
    [
        ("config.json", {"num_layers": 10**9}, "num_layers must be .* to 1024"),
        ("config.json", {"context": 10**30}, "context must be .* to 65536"),
        ("config.json", {"delays": 10**5 * [0]}, "delays has 100000 entries"),
        ("config.json", {"dim": 1 << 20, "num_heads": 1 << 13}, "weights; the limit"),
        (
            "config.json",
            {"dim": 1024, "num_heads": 8, "num_layers": 1024, "context": 65536},
            "cached values at context 65536",
        ),
        ("mimi.json", {"seanet.n_filters": 1 << 20}, "weights in the codec"),
        (
            "mimi.json",
            {
                "seanet.n_residual_layers": 8,
                "seanet.dilation_base": 8,
                "seanet.residual_kernel_size": 64,
            },
            "state in the codec",
        ),
        ("config.json", {"note": (16 << 20) * "x"}, "larger than 16 MB"),
    ],
)
def test_too_large_is_refused_before_any_weights_are_opened(
    folder, file, changes, message
):
    for weights in folder.glob("*.safetensors"):
        weights.unlink()
    for key, value in changes.items():
        edit_json(folder / file, key, value)
    with pytest.raises(MoshiError, match=message):
        open_checkpoint(folder)


def test_moshi_7b_is_within_a_tenth_of_each_limit(monkeypatch):
    for name in ("MAX_WEIGHTS", "MAX_CACHE", "MAX_CODEC_STATE", "MAX_FRAME_SIZE"):
        monkeypatch.setattr(limits, name, getattr(limits, name) // 10)
    lm = parse_config(Fields(MOSHI_7B, "config")).lm
    assert limits.check_language_model("Moshi", lm) is None
    assert limits.check_codec("Mimi", MimiConfig()) is None


def test_the_context_flag_is_held_to_the_limit_too(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CACHE", 10**6)
    with pytest.raises(MoshiError, match="at context 60000; the limit"):
        export(folder, tmp_path / "bundle", context=60000)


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


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.replace(b'"dim"', "“dim”".encode()), "line 1.*curly quotes"),
        (lambda data: data.replace(b"bad", b"\xe9"), "save it as UTF-8"),
        (lambda data: data.replace(b"4.125", b"NaN"), "hidden_scale must .* not NaN"),
        (lambda data: data.replace(b'"gating"', b'"Gating"'), "gating is missing"),
        (lambda data: data[:-1] + b', "context": 9}', '"context" two different'),
        (lambda data: data[:-1] + b', "a\\nb": 9}', r'"a\\nb" is not a setting'),
    ],
)
def test_a_mistyped_config_says_what_to_change(folder, edit, message):
    (folder / "config.json").write_bytes(edit((folder / "config.json").read_bytes()))
    with pytest.raises(MoshiError, match=message):
        open_checkpoint(folder)


def test_a_checkpoints_names_may_have_spaces_and_accents(folder, tmp_path):
    name = "modèle “final” 🙂.safetensors"
    (folder / loaders.MOSHI_NAME).rename(folder / name)
    config = json.loads((folder / "config.json").read_text()) | {"moshi_name": name}
    text = json.dumps(config, ensure_ascii=False)
    (folder / "config.json").write_bytes(text.encode("utf-16"))
    opened = open_checkpoint(folder.rename(tmp_path / "mes modèles"))
    assert opened.lm_tensors["text_linear.weight"].shape == (300, 64)


TEXT = "He'd a “café”\n🙂 bad egg\n"


@pytest.fixture
def spoken(family, monkeypatch, tmp_path):
    def speak(data):
        stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)))
        monkeypatch.setattr(sys, "stdin", stdin)
        run_file(family.tts.bundle, json_path=tmp_path / "out.json", turns=["-"])
        return json.loads((tmp_path / "out.json").read_text())

    return speak


def test_text_is_spoken_the_same_however_it_was_saved(spoken):
    plain, windows = spoken(TEXT.encode()), TEXT.replace("\n", "\r\n")
    assert plain["text"].split() == TEXT.split()
    for data in (
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        windows.encode("utf-16-be"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("'", "’").replace(" ", "\u00a0").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ):
        assert spoken(data)["frames"] == plain["frames"]
    assert spoken(TEXT.replace("é", "e").encode())["frames"] != plain["frames"]
    with pytest.raises(MoshiError, match="save it as UTF-8"):
        spoken("café".encode("cp1252"))


def test_the_text_printed_is_utf_8_in_any_locale(family):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = cli("run", family.tts.bundle, "--text", "café", env=ascii_only)
    assert result.stdout == "café\n".encode(), result.stderr


@pytest.mark.parametrize(
    "data",
    [
        *("café".encode(encoding) for encoding in ("utf-16", "utf-16-be", "cp1252")),
        b"a\xe2\x80bad",  # two thirds of a wide space
    ],
)
def test_the_runner_refuses_text_that_is_not_utf_8(family, data):
    command = ("--model_path", family.tts.bundle, "--text", "-")
    result = runner(*command, stdin=data)
    assert_clean_failure(result, "as UTF-8")


def test_a_mutated_code_file_is_decoded_whole_or_refused(moshi_bundle, tmp_path):
    """Only Python parses these, so libFuzzer does not see them."""
    source, output = tmp_path / "a.mimi", tmp_path / "a.wav"
    choose, outcomes = random.Random(0), []
    for _ in range(150):
        data = bytearray(struct.pack("<4si6h", b"MIMI", 2, 0, 63, 5, 6, 7, 8))
        for _ in range(choose.randint(1, 2)):
            at = choose.randrange(len(data) + 1)
            new = choose.choices(
                [0, 0, 0, 1, 2, 63, 64, 128, 255], k=choose.randrange(5)
            )
            data[at : at + choose.choice([len(new), 4, 99])] = new
        codes = [code for (code,) in struct.iter_unpack("<H", data[8 : len(data) & ~1])]
        good = data[:8] == b"MIMI\2\0\0\0" and len(data) % 4 == 0
        outcomes.append(good and all(code < 64 for code in codes))
        source.write_bytes(data)
        if outcomes[-1]:
            decode_file(moshi_bundle, source, output)
            assert soundfile.info(output).frames == 1920 * len(codes) // 2
            output.unlink()
        else:
            with pytest.raises(MoshiError, match="a.mimi"):
                decode_file(moshi_bundle, source, output)
        assert list(tmp_path.iterdir()) == [source]
    assert 10 < sum(outcomes) < 140
