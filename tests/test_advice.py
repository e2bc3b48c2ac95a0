# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A message points at what would help, and at nothing that would not."""

import json
import shutil

import pytest

from examples.models.moshi import Model, MoshiError, Session
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.cli import info

from .conftest import assert_clean_failure, cli, runner

ADDRESS = "http://ann:secret@127.0.0.1:9/bundle?signature=secret"


@pytest.fixture
def folder(hibiki_checkpoint, tmp_path):
    return shutil.copytree(hibiki_checkpoint, tmp_path / "checkpoint")


def refusal(action, *arguments, **options):
    with pytest.raises(MoshiError) as caught:
        action(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "used", "offered", "withheld"),
    [
        ("demo", {}, "size 128, --qembedding 4w, a --context", "int4 --codebooks"),
        ("demo", {"qlinear_group_size": 128, "qembedding": "4w"}, "--context", "--q"),
        ("demo", {"qlinear": "8da8w"}, "--qlinear 8da4w", "int4"),
        ("stt", {}, "--quantize int4", "--codebooks"),
        ("tts", {}, "--codebooks below", "--qlinear"),
    ],
)
def test_info_offers_only_the_savings_that_are_left(
    stored, tmp_path, name, used, offered, withheld
):
    bundle = shutil.copytree(stored / name, tmp_path / "b")
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["quantization"] |= used
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    advice = refusal(info.main, bundle, None, None, memory=1).partition("not fit")[2]
    assert offered in advice and not any(word in advice for word in withheld.split())


def test_an_address_leads_to_pull_and_is_not_repeated():
    for result in (
        cli("info", ADDRESS),
        cli("run", ADDRESS, "--input", "-"),
        cli("serve", ADDRESS, "--port", 0),
        runner("--model_path", ADDRESS, "--check"),
    ):
        assert_clean_failure(result, "not an address", "pull`")
        assert "secret" not in result.stderr
    for reader in (Session, Model):
        message = refusal(reader, ADDRESS)
        assert "`pull`" in message and "secret" not in message


def test_nor_is_an_address_repeated_as_a_checkpoint(folder):
    for message in (
        refusal(open_model, ADDRESS),
        refusal(open_model, folder, lora=f"{ADDRESS}/lora.safetensors"),
    ):
        assert "not an address" in message and "secret" not in message


@pytest.mark.parametrize(
    ("file", "saved"),
    [
        ("model.safetensors", "model (1).safetensors"),
        ("config.json", "config.json.txt"),
        ("config.json", "config (1).json"),
        ("tokenizer_spm_32k_3.model", "tokenizer_spm_32k.model"),
    ],
)
def test_a_missing_file_names_its_near_match(folder, file, saved):
    (folder / file).rename(folder / saved)
    assert f'has no {file}; it has "{saved}"' in refusal(open_model, folder)


def test_files_one_folder_down_are_pointed_at(folder):
    assert f"there is one in {folder}," in refusal(open_model, folder.parent)
    (folder / "weights").mkdir()
    (folder / "model.safetensors").rename(folder / "weights/model.safetensors")
    assert f"there is one in {folder / 'weights'}," in refusal(open_model, folder)


def test_another_file_of_the_same_kind_is_no_match(folder):
    (folder / "model.safetensors").rename(folder / "voice.safetensors")
    assert refusal(open_model, folder).endswith("has no model.safetensors")


def test_a_missing_adapter_names_its_near_match(folder):
    (folder / "lora (1).safetensors").touch()
    message = refusal(open_model, folder, lora=folder / "lora.safetensors")
    assert 'did you mean "lora (1).safetensors"?' in message


@pytest.mark.parametrize(
    ("key", "typed", "ending"),
    [
        ("num_heads", "num_head", "; did you mean num_heads?"),  # it has a default
        ("num_layers", "num_layer", 'missing; is "num_layer" meant to be num_layers?'),
        ("gating", "Gating", '; is "Gating" meant to be gating?'),
        ("num_heads", "colour", "that this exporter implements"),
        ("depformer_num_heads", "colour", "depformer_num_heads is missing"),
    ],
)
def test_a_misspelt_key_names_the_right_one(folder, key, typed, ending):
    config = json.loads((folder / "config.json").read_text())
    config[typed] = config.pop(key)
    (folder / "config.json").write_text(json.dumps(config))
    assert refusal(open_model, folder).endswith(ending)
