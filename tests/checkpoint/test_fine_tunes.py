# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The folders that moshi-finetune saves. test_hibikis.py runs an adapter's tokens."""

import json
import shutil

import pytest
import torch
from moshi.models import loaders
from moshi.modules.lora import replace_lora_with_linear
from safetensors.torch import load_file, save_file

from examples.models.moshi import MoshiError, export
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.pipeline.verify import verify
from testbed import oracle

LORA = {"lora": True, "lora_rank": 4, "lora_scaling": 2.0}


@pytest.fixture(scope="module")
def merged(family):
    """By Kyutai's own code."""
    info = oracle.checkpoint_info(family.hibiki_2b.checkpoint)
    info.lm_config.update(LORA)
    info.lora_weights, info.model_type = family.hibiki_2b.adapter, "moshi"
    model = info.get_moshi(dtype=torch.float32)
    replace_lora_with_linear(model)
    return {name: value.clone() for name, value in model.state_dict().items()}


@pytest.fixture
def saved(family, merged, tmp_path):
    """With no codec or tokenizer, and a config that still asks for an adapter."""
    folder = tmp_path / "consolidated"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(family.hibiki_2b.config | LORA))
    save_file(merged, folder / "consolidated.safetensors")
    return folder


def holds(checkpoint, state):
    tensors = checkpoint.lm_tensors
    return all(torch.allclose(tensors[k], v, atol=1e-6) for k, v in state.items())


def test_trained_embeddings_with_layers_inside_are_merged(family, merged):
    model = family.hibiki_2b
    assert "depformer_emb.0.low_rank.frozen_W.weight" in load_file(model.adapter)
    assert holds(open_model(model.checkpoint, lora=model.adapter), merged)
    assert not holds(open_model(model.checkpoint), merged)


@pytest.mark.parametrize("file", ["consolidated.safetensors", "lora.safetensors"])
def test_a_bare_folder_names_the_command_that_works(family, merged, saved, file):
    model = family.hibiki_2b
    if file == "lora.safetensors":
        (saved / "consolidated.safetensors").unlink()
        shutil.copy(model.adapter, saved)
    with pytest.raises(MoshiError) as refusal:
        export(saved, saved.with_name("out"))
    assert f"tuned from as `model`, and add `lora` {saved}" in str(refusal.value)
    for lora in (saved, saved / file):
        assert holds(open_model(model.checkpoint, lora=lora), merged)


def test_merged_weights_need_no_flag_beside_their_codec(family, merged, saved):
    model = family.hibiki_2b
    for name in ("mimi.json", loaders.MIMI_NAME, loaders.TEXT_TOKENIZER_NAME):
        shutil.copy(model.checkpoint / name, saved)
    assert holds(open_model(saved), merged)
    (saved / "consolidated.safetensors").rename(saved / loaders.MOSHI_NAME)
    with pytest.raises(MoshiError, match='`lora`.* set "lora" to false'):
        open_model(saved)


def test_verify_takes_merged_weights(family, saved):
    model = family.hibiki_2b
    assert verify(model.bundle, model.checkpoint, lora=saved)["passed"]
