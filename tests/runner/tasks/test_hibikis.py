# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The larger Hibikis, guidance and LoRA, against Kyutai's own inference loop."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from examples.models.moshi import MoshiError, Session, export
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.pipeline.verify import verify
from testbed import oracle

from ...conftest import run_greedily

TAIL = ("--max_tail", 0.8)


def test_hibiki_zero(family, pcm, wav):
    model = family.hibiki_zero
    ours, audio = run_greedily(model.bundle, "--audio_path", wav, *TAIL)
    reference = oracle.run(model.checkpoint, pcm, 10)
    assert len(reference.frames) > 3 * model.config["context"]
    assert ours["frames"] == reference.frames
    assert oracle.snr(reference.audio, audio) > 80
    control = oracle.run(model.checkpoint, pcm, 10, positional_embedding="rope")
    assert ours["frames"] != control.frames


@pytest.mark.parametrize(
    ("flags", "strength", "other"), [((), 3.0, 1.0), (("--cfg_coef", 1), 1.0, 1.5)]
)
def test_hibiki_2b_with_an_adapter_and_guidance(
    family, pcm, wav, flags, strength, other
):
    model = family.hibiki_2b
    ours, _ = run_greedily(model.bundle, "--audio_path", wav, *TAIL, *flags)

    def reference(strength, adapter):
        return oracle.run(model.checkpoint, pcm, 10, strength, adapter).frames

    assert len(ours["frames"]) > 3 * model.config["context"]
    assert ours["frames"] == reference(strength, model.adapter)
    assert ours["frames"] != reference(other, model.adapter)
    assert ours["frames"] != reference(strength, None)


def test_verify_needs_the_adapter_that_was_merged(family):
    model = family.hibiki_2b
    assert verify(model.bundle, model.checkpoint, lora=model.adapter)["passed"]
    with pytest.raises(MoshiError, match="lora.safetensors merged in.*`lora`"):
        verify(model.bundle, model.checkpoint)


def test_an_adapter_folder_gives_its_own_scaling(family, tmp_path):
    model, name = family.hibiki_2b, "text_linear.weight"
    (tmp_path / "lora.safetensors").write_bytes(model.adapter.read_bytes())
    (tmp_path / "config.json").write_text('{"lora_scaling": 6}')
    base, usual, tripled = (
        open_model(model.checkpoint, lora=lora).lm_tensors[name]
        for lora in (None, model.adapter, tmp_path)
    )
    assert not torch.equal(base, usual)
    assert torch.allclose(tripled - base, 3 * (usual - base), atol=1e-5)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("text_linear.lora_A.weight", None, "missing tensor text_linear.lora_A"),
        ("text_linear.lora_A.weight", torch.ones(4, 9), r"lora_A.*\[4, 9\]"),
        ("nowhere.lora_A.weight", torch.ones(4, 9), "unexpected tensor nowhere"),
    ],
)
def test_an_adapter_for_another_model_is_refused(family, tmp_path, key, value, message):
    model = family.hibiki_2b
    state = {**load_file(model.adapter), key: value}
    kept = {k: v.clone() for k, v in state.items() if v is not None}
    save_file(kept, tmp_path / "a.safetensors")
    with pytest.raises(MoshiError, match=message):
        open_model(model.checkpoint, lora=tmp_path / "a.safetensors")


def test_guidance_that_cannot_work_is_refused(family, hibiki_bundle, tmp_path):
    with pytest.raises(MoshiError, match="export Hibiki.*with guidance"):
        Session(hibiki_bundle, cfg_coef=3)
    for model, message in (
        (family.hibiki_zero, "trained"),
        (family.tts_voices, "built in"),
    ):
        with pytest.raises(MoshiError, match=message):
            export(model.checkpoint, tmp_path / "bundle", guidance=True)
