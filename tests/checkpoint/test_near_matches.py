# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A checkpoint's missing file or unknown key names its near match."""

import json
import shutil
import socket

import pytest

from examples.models.moshi import MoshiError
from examples.models.moshi.checkpoint.reader import open_model


@pytest.fixture
def address():
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        yield f"http://ann:secret@127.0.0.1:{port}/bundle?signature=secret"


@pytest.fixture
def folder(hibiki_checkpoint, tmp_path):
    return shutil.copytree(hibiki_checkpoint, tmp_path / "checkpoint")


def refusal(action, *arguments, **options):
    with pytest.raises(MoshiError) as caught:
        action(*arguments, **options)
    return str(caught.value)


def test_nor_is_an_address_repeated_as_a_checkpoint(folder, address):
    for message in (
        refusal(open_model, address),
        refusal(open_model, folder, lora=f"{address}/lora.safetensors"),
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
