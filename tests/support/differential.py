# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A checkpoint run for a few steps by Kyutai's code, and again by our eager modules."""

import numpy as np
import torch
from moshi.models import LMGen
from moshi.models.tts import TTSModel
from moshi.run_inference import get_condition_tensors
from safetensors.torch import load_file

from examples.models.moshi.checkpoint import mimi_weights, weights
from examples.models.moshi.modules.voice_model import CrossAttention
from testbed import oracle, speech

STEPS = 4
FRAMES = torch.from_numpy(speech.seconds(1, seed=4)[-3 * oracle.FRAME :]).view(3, 1, -1)


def _watch(lm):
    """Each step's tokens and text logits, then those of its depth steps."""
    steps, text, depth = [], lm.forward_text, lm.forward_depformer

    def forward_text(tokens, *rest):
        hidden, logits = text(tokens, *rest)
        steps.append([(tokens.flatten().tolist(), logits.flatten().clone())])
        return hidden, logits

    def forward_depformer(index, token, hidden):
        logits = depth(index, token, hidden)
        steps[-1].append((token.flatten().tolist(), logits.flatten().clone()))
        return logits

    lm.forward_text, lm.forward_depformer = forward_text, forward_depformer
    return steps


def their_steps(folder, mimi, voice):
    """The steps, and the settings of the loop. Raises whatever their code does."""
    info = oracle.checkpoint_info(folder)
    info.tts_config.get("multistream")  # as their get_mimi does
    if voice:
        info.get_mimi = lambda device: mimi
        tts = TTSModel.from_checkpoint_info(
            info, dtype=torch.float32, n_q=info.lm_config["n_q"], max_gen_length=STEPS
        )
        tts.max_speakers = info.tts_config.get("max_speakers", 5)  # read after 0.2.13
        lm, steps = tts.lm, _watch(tts.lm)
        attributes = tts.make_condition_attributes([voice], 2.0)
        tts.generate([tts.prepare_script(["bad egg a bee"], 1)], [attributes])
        ids = tts.machine.token_ids
        return steps, {
            "delays": lm.delays,
            "delay": tts.delay_steps,
            "lookahead": tts.machine.second_stream_ahead or 0,
            "padding": (ids.pad, ids.new_word),
        }
    lm = info.get_moshi(dtype=torch.float32)
    steps, conditions = _watch(lm), get_condition_tensors(info.model_type, lm, 1, 1.0)
    loop = LMGen(lm, condition_tensors=conditions, **info.lm_gen_config)
    with loop.streaming(1):
        for step in range(STEPS):
            loop.step(torch.full((1, lm.n_q - lm.dep_q, 1), step))
    settings = {"delays": lm.delays, "greedy": not (loop.use_sampling and loop.temp)}
    if not lm.dep_q:
        keys = ("audio_delay_seconds", "audio_silence_prefix_seconds")
        settings["silence"] = [0 + info.stt_config.get(key, 0) for key in keys]
    return steps, settings


def our_settings(config):
    return {
        "delays": list(config.lm.delays),
        "delay": int(config.delay_seconds * 12.5),
        "lookahead": config.lookahead,
        "padding": config.lm.padding_ids,
        "greedy": not config.sampling.temperature,
        "silence": [config.delay_seconds, config.silence_seconds],
    }


def _hear_voice(checkpoint, temporal, voice):
    """What the runner's VoiceCache does. Returns the voice's length."""
    (given,) = load_file(voice)["speaker_wavs"].transpose(1, 2)
    length = len(given) * checkpoint.config.lm.voice.speakers
    rows = torch.zeros(1, length, given.shape[1])
    rows[0, : len(given)] = given
    position = torch.arange(length).float().view(1, -1, 1)
    projection = weights.load_voice_projection(checkpoint)
    projected = projection(rows, (position < len(given)).float(), position)[0]
    layers = [m for m in temporal.modules() if isinstance(m, CrossAttention)]
    for layer, part in zip(layers, projected.chunk(len(layers), 1), strict=True):
        part = part.view(length, 2, layer.cache.shape[1], -1)
        layer.cache[0, :, :, :length] = part.permute(2, 1, 0, 3)
    return length


def our_logits(checkpoint, steps, voice):
    """Given the tokens that their steps read."""
    lm = checkpoint.config.lm
    embedding = weights.load_embedding(checkpoint)
    temporal = weights.load_temporal(checkpoint, range(lm.temporal.num_layers))
    depth = [weights.load_depth_step(checkpoint, i) for i in range(lm.output_codebooks)]
    for step in depth[1:]:
        layers = (each.body.transformer.layers for each in (step, depth[0]))
        for own, first in zip(*layers, strict=True):
            own.attention.kv_cache = first.attention.kv_cache
    length = [_hear_voice(checkpoint, temporal, voice)] if voice else []
    choice = [torch.tensor([[lm.distilled_strengths.index("2.0")]])] if voice else []

    def split(text, *audio):
        second, first = divmod(text, lm.text_card + 1) if text >= 0 else (0, -1)
        return torch.tensor([[*[first, second - 1][: lm.text_streams], *audio]])

    for index, ((tokens, _), *codebooks) in enumerate(steps):
        embedded = embedding(split(*tokens), *choice)
        hidden, logits, *_ = temporal(embedded, torch.tensor([index]), *length)
        yield logits.flatten()
        for i, (token, _) in enumerate(codebooks):
            token = torch.tensor([token]) if i else split(*token)
            yield depth[i](hidden, token, torch.tensor([i])).flatten()


def same_logits(steps, ours):
    theirs = [logits for step in steps for _, logits in step]
    return all(
        a.argmax() == b.argmax() and torch.allclose(a, b, atol=2e-3)
        for a, b in zip(theirs, ours, strict=True)
    )


def their_round_trip(folder):
    mimi = oracle.checkpoint_info(folder).get_mimi()
    with mimi.streaming(1):
        codes = [mimi.encode(frame[None]) for frame in FRAMES]
        audio = torch.cat([mimi.decode(frame).flatten() for frame in codes])
    assert audio.isfinite().all()
    return torch.cat(codes)[..., 0], audio.numpy()


def same_round_trip(checkpoint, codes, audio):
    def stream(load, inputs):
        module = load(checkpoint.mimi_tensors, checkpoint.mimi_config, codes.shape[1])
        history = module.empty_history()
        for step, x in enumerate(inputs):
            output, history = module(x, torch.tensor([step]), history)
            yield output.flatten().numpy()

    ours = list(stream(mimi_weights.load_encoder, FRAMES[..., None]))
    decoded = np.concatenate([*stream(mimi_weights.load_decoder, codes[:, None])])
    return np.array_equal(ours, codes) and oracle.snr(audio, decoded) > 80
