# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Runs Kyutai's own `moshi` package on a checkpoint, and records every stage."""

import copy
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checkpoint.lora import MergedTensors
from ..checkpoint.reader import Checkpoint, Codec
from ..checkpoint.shapes import mimi_shapes
from ..checkpoint.tensors import TensorFile
from ..common.errors import MoshiError
from ..common.results import Samples

INSTALL = "pip install einops sphn && pip install --no-deps moshi==0.2.13"
_TAIL_FRAMES = 50


@dataclass
class Step:
    """One step of the language model: what it read, weighed and chose."""

    input_codes: list[int]
    logits: list[Samples] = field(default_factory=list)  # text, then each codebook
    chosen: list[int] = field(default_factory=list)
    hidden: Samples | None = None  # the temporal transformer's output


@dataclass
class Trace:
    encoded: list[tuple[Samples, list[int]]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    decoded: list[tuple[list[int], Samples]] = field(default_factory=list)


def require_reference() -> None:
    os.environ.setdefault("NO_TORCH_COMPILE", "1")
    try:
        import moshi.run_inference  # noqa: F401
    except ImportError as error:
        raise MoshiError(
            f"verify needs Kyutai's package ({error}); run: {INSTALL}"
        ) from error


@torch.no_grad()
def trace_reference(
    opened: Codec, pcm: Samples, text: str, voice: Path | None, dtype: str
) -> Trace:
    """Samples as the checkpoint says, with a fixed seed: greedy speech falls silent."""
    recorder = _Recorder(opened)
    size = opened.mimi_config.frame_size
    frames = np.pad(pcm, (0, -len(pcm) % size)).reshape(-1, size)
    with torch.random.fork_rng([]), recorder.mimi.streaming(1):
        torch.manual_seed(0)
        heard = [recorder.encode(frame) for frame in frames if opened.input_codebooks]
        if not isinstance(opened, Checkpoint):
            for codes in heard:
                recorder.decode(codes)
        elif opened.config.task == "synthesis":
            _speak(opened, recorder, text, voice, getattr(torch, dtype))
        else:
            _listen(opened, recorder, heard, getattr(torch, dtype))
    return recorder.trace


class _Recorder:
    def __init__(self, codec: Codec) -> None:
        self.trace, self.mimi = Trace(), _load_mimi(codec)
        self._codebooks = codec.input_codebooks

    def encode(self, frame: Samples) -> list[int]:
        codes = self.mimi.encode(torch.from_numpy(frame)[None, None]).flatten().tolist()
        self.trace.encoded.append((frame, codes[: self._codebooks]))
        return codes[: self._codebooks]

    def decode(self, codes: list[int]) -> None:
        if codes:
            audio = self.mimi.decode(torch.tensor(codes)[None, :, None])
            self.trace.decoded.append((codes, audio.flatten().numpy()))

    def watch(self, model: Any) -> None:
        """Each call of the text head starts a Step."""

        def keep_logits(head: Any, inputs: Any, logits: torch.Tensor) -> None:
            if head is model.text_linear:
                hidden = inputs[0].float().flatten().numpy()
                self.trace.steps.append(Step([], hidden=hidden))
            self.trace.steps[-1].logits.append(logits.float().flatten().numpy())

        for head in (model.text_linear, *model.linears):
            head.register_forward_hook(keep_logits)


def _listen(
    checkpoint: Checkpoint,
    recorder: _Recorder,
    heard: list[list[int]],
    dtype: torch.dtype,
) -> None:
    from moshi.models import LMGen
    from moshi.run_inference import get_condition_tensors

    info, steps = _checkpoint_info(checkpoint), recorder.trace.steps
    model = info.get_moshi(dtype=dtype)
    model.dep_q = checkpoint.output_codebooks  # fewer than it has, for PersonaPlex
    recorder.watch(model)

    def keep_tokens(tokens: torch.Tensor) -> None:
        steps[-1].chosen += tokens.flatten().tolist()

    generator = LMGen(
        model,
        condition_tensors=get_condition_tensors(info.model_type, model, 1, 1.0),
        on_text_hook=keep_tokens,
        on_audio_hook=keep_tokens,
        **info.lm_gen_config,
    )

    def step(codes: list[int]) -> int | None:
        tokens = generator.step(torch.tensor(codes)[None, :, None])
        steps[-1].input_codes = codes
        if tokens is None:
            return None
        text, *audio = tokens.flatten().tolist()
        recorder.decode(audio)
        return text

    with generator.streaming(1):
        for codes in heard[:1] + heard:
            step(codes)
        if info.model_type == "hibiki":
            codes = checkpoint.input_codebooks * [checkpoint.config.lm.card]
            for _ in range(_TAIL_FRAMES):
                if step(codes) == checkpoint.tokenizer.eos_id():
                    break
                codes = recorder.encode(np.zeros(recorder.mimi.frame_size, np.float32))


def _speak(
    checkpoint: Checkpoint,
    recorder: _Recorder,
    text: str,
    voice: Path | None,
    dtype: torch.dtype,
) -> None:
    from moshi.models.tts import TTSModel

    lm, steps = checkpoint.config.lm, recorder.trace.steps
    info = _checkpoint_info(checkpoint)
    info.get_mimi = lambda device: _load_mimi(checkpoint)
    tts = TTSModel.from_checkpoint_info(info, dtype=dtype, n_q=lm.output_codebooks)
    if lm.voice:  # Kyutai's code reads this from the config only after 0.2.13
        tts.max_speakers = lm.voice.speakers
    recorder.watch(tts.lm)
    fed: list[list[int]] = []  # what a step chose is what the next one reads
    tts.lm.text_emb.register_forward_pre_hook(lambda _, x: fed[-1].insert(0, int(x[0])))
    tts.lm.emb[0].register_forward_pre_hook(lambda *_: fed.append([]))
    for table in tts.lm.emb[: lm.output_codebooks]:
        table.register_forward_pre_hook(lambda _, x: fed[-1].append(int(x[0])))

    strength = 2.0 if lm.distilled_strengths else None
    conditions = tts.make_condition_attributes([voice] if voice else [], strength)
    result = tts.generate([tts.prepare_script([text], 1)], [conditions])
    del steps[-1]
    for step, tokens in zip(steps, fed[1:], strict=True):
        step.chosen = [
            -1 if i and token == lm.card else token for i, token in enumerate(tokens)
        ]
        if -1 in step.chosen[1:]:
            del step.logits[1:]  # its depth steps did not read the kept tokens
    for frame in result.frames[tts.delay_steps :]:
        recorder.decode(frame.flatten().tolist()[1:])


def _load_mimi(codec: Codec) -> Any:
    from moshi.models import loaders

    sizes = codec.mimi_config
    config: dict[str, Any] = copy.deepcopy(loaders._mimi_config)
    layers, dim = sizes.transformer, sizes.dim
    config.update(
        sample_rate=sizes.sample_rate, frame_rate=sizes.sample_rate / sizes.frame_size
    )
    for part, ours in ((config["seanet"], sizes), (config["transformer"], layers)):
        part.update({key: value for key, value in vars(ours).items() if key in part})
    config["seanet"].update(dimension=dim, ratios=list(sizes.ratios))
    config["quantizer"].update(
        dimension=sizes.codebook_dim,
        n_q=sizes.n_q,
        bins=sizes.bins,
        input_dimension=dim,
        output_dimension=dim,
    )
    config["transformer"].update(
        d_model=dim,
        layer_scale=1.0 if sizes.layer_scales else None,
        dim_feedforward=layers.hidden_dim,
        input_dimension=dim,
        output_dimensions=[dim],
    )
    file = codec.mimi_tensors
    codebooks = max(codec.input_codebooks, codec.output_codebooks)
    if isinstance(file, TensorFile):
        return loaders.get_mimi(file.path, config, num_codebooks=codebooks)
    # Kyutai's loader cannot read transformers' layout, so it gets our reading of it.
    mimi = loaders.get_mimi(None, config, num_codebooks=codebooks)
    mimi.load_state_dict({name: file[name] for name in mimi_shapes(sizes)})
    return mimi


def _checkpoint_info(checkpoint: Checkpoint) -> Any:
    from moshi.models.loaders import CheckpointInfo

    raw, tensors = checkpoint.raw_config, checkpoint.lm_tensors
    sections = ("lm_gen_config", "tts_config", "stt_config", "model_id")
    config = {
        key: copy.deepcopy(value)
        for key, value in raw.items()
        if key not in (*sections, "model_type") and not key.endswith("_name")
    }
    adapter, config["lora"] = None, False  # merged weights come with it still on
    if isinstance(tensors, MergedTensors):
        adapter = tensors.adapter_path
        config.update(lora=True, lora_rank=tensors.rank, lora_scaling=tensors.scaling)
    return CheckpointInfo(
        tensors.path,
        checkpoint.mimi_tensors.path,
        checkpoint.tokenizer_path,
        config,
        raw | {"model_id": {"sig": "", "epoch": ""}},
        model_type=checkpoint.config.model_type,
        lora_weights=adapter,
        **{key: raw.get(key) or {} for key in sections},
    )
