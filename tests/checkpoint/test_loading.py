# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Loading is strict, and each refusal names its cause."""

import json
import math
import re
import shutil

import pytest
import torch
from moshi.models import loaders
from safetensors.torch import load_file, save_file

from examples.models.moshi import MoshiError
from examples.models.moshi.checkpoint import lm_config
from examples.models.moshi.checkpoint.fields import Fields
from examples.models.moshi.checkpoint.mimi_config import parse_mimi_config
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.checkpoint.shapes import lm_shapes
from examples.models.moshi.modules import config
from testbed import published, seeded

from ..support.comparing import edit_json


@pytest.fixture
def folder(hibiki_checkpoint, tmp_path):
    return shutil.copytree(hibiki_checkpoint, tmp_path / "checkpoint")


def parse(values):
    return lm_config.parse_config(Fields(values, "config"))


@pytest.mark.parametrize("model", published.MODELS)
def test_expected_tensors_are_those_of_the_published_models(model):
    theirs, parameters = published.MODELS[model]
    shapes = lm_shapes(parse(theirs).lm)
    assert shapes == {k: tuple(v.shape) for k, v in seeded.lm_template(theirs).items()}
    assert sum(map(math.prod, shapes.values())) == parameters


def test_presets_equal_kyutais_defaults():
    assert parse(lm_config.MOSHI_7B) == parse(loaders._lm_kwargs)
    persona = lm_config.with_preset({"model_type": "personaplex", "version": "7b-v1"})
    assert parse(persona) == parse(published.PERSONAPLEX)
    assert config.MimiConfig() == parse_mimi_config(
        Fields(loaders._mimi_config, "mimi")
    )


def test_a_folder_without_a_config_is_held_to_moshi_7b(folder):
    (folder / "config.json").unlink()
    with pytest.raises(MoshiError, match="300 pieces, but text_card is 32000"):
        open_model(folder)
    (folder / loaders.TEXT_TOKENIZER_NAME).unlink()
    with pytest.raises(MoshiError, match="no config.json"):
        open_model(folder)


def test_both_spellings_give_the_same_tensors(hibiki_checkpoint, tmp_path):
    mimi = json.loads((hibiki_checkpoint / "mimi.json").read_text())
    newer = seeded.write_checkpoint(
        tmp_path, seeded.SMALL_HIBIKI, mimi, old_names=False
    )
    older = open_model(hibiki_checkpoint)
    for name, file in (
        (loaders.MOSHI_NAME, older.lm_tensors),
        (loaders.MIMI_NAME, older.mimi_tensors),
    ):
        expected = load_file(newer / name)
        assert expected.keys() != load_file(hibiki_checkpoint / name).keys()
        assert all(
            torch.equal(file[key], value.float()) for key, value in expected.items()
        )


@pytest.mark.parametrize("old_sum", ["embed_avg", "embed_sum"])
def test_old_codebook_names_are_read(folder, old_sum):
    state = {
        key: value.clone()
        for key, value in load_file(folder / loaders.MIMI_NAME).items()
    }
    renames = {
        "_initialized": "inited",
        "cluster_usage": "cluster_size",
        "embedding_sum": old_sum,
    }
    old = {
        re.sub(r"\w+$", lambda m: renames.get(m[0], m[0]), k): v
        for k, v in state.items()
    }
    save_file(old, folder / loaders.MIMI_NAME)
    file = open_model(folder).mimi_tensors
    renamed = state.keys() - old.keys()
    assert len(renamed) == 12 and all(
        torch.equal(file[key], state[key]) for key in renamed
    )


STACKED = "depformer.layers.1.self_attn.in_proj_weight"


@pytest.mark.parametrize(
    ("file", "key", "value", "message"),
    [
        (loaders.MOSHI_NAME, "out_norm.alpha", None, "missing tensor out_norm.alpha"),
        (
            loaders.MOSHI_NAME,
            "linears.3.weight",
            torch.ones(2),
            "unexpected tensor linears.3",
        ),
        (
            loaders.MOSHI_NAME,
            STACKED,
            torch.ones(96, 32),
            rf"{STACKED}.*\[96, 32\].*\[288, 32\]",
        ),
        (
            loaders.MOSHI_NAME,
            "out_norm.alpha",
            torch.ones(1, 1, 64).char(),
            "out_norm.alpha is I8",
        ),
        (
            loaders.MOSHI_NAME,
            "text_linear.weight_scb",
            torch.ones(2),
            "q8 layout.*pytorch-bf16",
        ),
        (
            loaders.MOSHI_NAME,
            "depformer.slices.0.emb.weight",
            torch.ones(2),
            "MLX layout",
        ),
        (
            loaders.MIMI_NAME,
            "decoder.model.0.conv.conv.bias",
            None,
            "missing tensor decoder.model.0",
        ),
    ],
)
def test_a_wrong_tensor_is_named(folder, file, key, value, message):
    state = {**load_file(folder / file), key: value}
    save_file({k: v.clone() for k, v in state.items() if v is not None}, folder / file)
    with pytest.raises(MoshiError, match=message):
        open_model(folder)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "model_type", "vision"),
        ("config.json", "gating", "gelu"),
        ("config.json", "positional_embedding", "sin"),
        ("config.json", "kv_repeat", 3),
        ("config.json", "cross_attention", True),
        ("config.json", "depformer_weights_per_step_schedule", [0, 1]),
        ("config.json", "never_heard_of", 1),
        ("config.json", "dim", "64"),
        ("config.json", "context", None),
        ("config.json", "num_heads", 5),
        ("config.json", "delays", [0, 1]),
        ("config.json", "card", 128),
        ("config.json", "fuser.sum", ["speaker"]),
        ("config.json", "lm_gen_config.temp", -1),
        ("config.json", "conditioners.description.lut.possible_values", ["good"]),
        ("config.json", "moshi_name", "../model.safetensors"),
        ("mimi.json", "seanet.pad_mode", "reflect"),
        ("mimi.json", "transformer.norm", "rms_norm"),
        ("mimi.json", "quantizer.surprise", 1),
        ("mimi.json", "frame_rate", 11),
    ],
)
def test_a_setting_that_we_do_not_implement_is_named(folder, file, key, value):
    edit_json(folder / file, key, value)
    with pytest.raises(MoshiError, match=f": {key} "):
        open_model(folder)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("config.json", lambda data: data[:-5], "not valid JSON"),
        (loaders.MOSHI_NAME, lambda data: data[:-5], "download it again"),
        (
            loaders.MOSHI_NAME,
            lambda _: b"version https://git-lfs.github.com/spec/v1\n",
            "git lfs pull",
        ),
        (loaders.TEXT_TOKENIZER_NAME, lambda _: b"text", "not a SentencePiece model"),
    ],
)
def test_a_damaged_file_is_named(folder, file, damage, message):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(MoshiError, match=f"{file}.*{message}"):
        open_model(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(folder, encoding):
    before = open_model(folder).config
    text = json.dumps(seeded.SMALL_HIBIKI, indent=2).replace("\n", "\r\n")
    (folder / "config.json").write_bytes(text.encode(encoding))
    assert open_model(folder).config == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kyutai/hibiki-1b-mlx-bf16", "use kyutai/hibiki-1b-pytorch-bf16"),
        ("kyutai/moshiko-pytorch-q8", "use kyutai/moshiko-pytorch-bf16"),
        ("./no/such/folder", "neither a folder nor a hub id"),
    ],
)
def test_a_source_that_cannot_work_is_refused_without_the_network(name, message):
    with pytest.raises(MoshiError, match=message):
        open_model(name)
