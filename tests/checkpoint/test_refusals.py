# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Checkpoints that are mistyped, mistaken, too large or misleading."""

import io
import json
import pickle
import shutil
import zipfile

import pytest
from moshi.models import loaders

from examples.models.moshi import MoshiError, bundle_info, export
from examples.models.moshi.checkpoint import limits
from examples.models.moshi.checkpoint.fields import Fields
from examples.models.moshi.checkpoint.lm_config import MOSHI_7B, parse_config
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.modules.config import MimiConfig

from ..support.comparing import edit_json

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
            open_model(folder)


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
        open_model(folder)
    edit_json(folder / "config.json", "moshi_name", "model.pt")
    for saved in (data, archive.getvalue()):
        (folder / "model.pt").write_bytes(saved)
        with pytest.raises(MoshiError, match="model.pt is a pickle"):
            open_model(folder)
    assert not mark.exists()
    pickle.loads(data)  # the control
    assert mark.exists()


@pytest.mark.parametrize(
    ("start", "message"), [(b"GGUF\3\0\0\0", "GGUF"), (b"<!DOCTYPE html>", "web page")]
)
def test_another_kind_of_file_is_named(folder, start, message):
    (folder / loaders.MOSHI_NAME).write_bytes(start + bytes(100))
    with pytest.raises(MoshiError, match=message):
        open_model(folder)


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
            open_model(folder)


def test_a_models_signature_cannot_steer_the_search_for_a_voice(folder, bundle):
    edit_json(folder / "config.json", "model_id", {"sig": "/../../x", "epoch": 1})
    with pytest.raises(MoshiError, match="model_id"):
        open_model(folder)
    edit_json(bundle / "manifest.json", "voice", {"suffix": "/../../x", "dim": 1})
    with pytest.raises(MoshiError, match='"suffix"'):
        bundle_info(bundle)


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
        open_model(folder)


def test_moshi_7b_is_within_a_tenth_of_each_limit(monkeypatch):
    for name in ("MAX_WEIGHTS", "MAX_CACHE", "MAX_CODEC_STATE", "MAX_SIZE"):
        monkeypatch.setattr(limits, name, getattr(limits, name) // 10)
    lm = parse_config(Fields(MOSHI_7B, "config")).lm
    assert limits.check_language_model("Moshi", lm) is None
    assert limits.check_codec("Mimi", MimiConfig()) is None


def test_the_context_flag_is_held_to_the_limit_too(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CACHE", 10**6)
    with pytest.raises(MoshiError, match="at context 60000; the limit"):
        export(folder, tmp_path / "bundle", context=60000)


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
        open_model(folder)


def test_a_checkpoints_names_may_have_spaces_and_accents(folder, tmp_path):
    name = "modèle “final” 🙂.safetensors"
    (folder / loaders.MOSHI_NAME).rename(folder / name)
    config = json.loads((folder / "config.json").read_text()) | {"moshi_name": name}
    text = json.dumps(config, ensure_ascii=False)
    (folder / "config.json").write_bytes(text.encode("utf-16"))
    opened = open_model(folder.rename(tmp_path / "mes modèles"))
    assert opened.lm_tensors["text_linear.weight"].shape == (300, 64)
