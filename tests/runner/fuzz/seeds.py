# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Valid inputs for each fuzz target to start from. They need no export."""

import io
import json

import numpy as np
import sentencepiece
import soundfile
from safetensors.numpy import save

from examples.models.moshi.common.bundle.manifest import manifest_checksum


def manifests():
    program = {"name": "e", "file": "e.pte", "bytes": 9, "bytes_per_frame": 9}
    program |= {"cache_bytes": 0, "voice_bytes": 0, "delegate_calls": 0}
    program |= {"backend": "cpu", "other_operators": {}, "notes": []}
    program |= {"component": "encoder", "cache": "c"}
    schemes = ("preset", "qlinear", "qembedding", "qlinear_codec", "kv_cache")
    codec = {
        **{"format_version": 1, "task": "codec", "sample_rate": 24000},
        **{"frame_size": 1920, "card": 8, "context": 4},
        **{"input_codebooks": 1, "output_codebooks": 1},
        "programs": [program | {"inputs": ["a"], "outputs": ["b"]}],
        **{"model": "m", "backend": "cpu", "quantization": dict.fromkeys(schemes, "")},
        "stages": {"encode": ["e"]},
        "files": ["e.pte"],
        "checksums": {"e.pte": {"bytes": 9, "xxh64": "0"}},
        "checksum": None,
    }
    model = codec | {
        **{"text_card": 4, "text_logits": 4, "end_of_text": 2, "pad": 3},
        **{"word_boundary": 0, "dim": 8, "turn_classes": 0, "delays": [0, 1, 1]},
        "tokenizer": "t.model",
        "sampling": dict(temperature=0.8, text_temperature=1e-7, top_k=2, text_top_k=0),
    }
    tasks = {
        "translation": {"guidance": {"default": 3, "distilled": []}, "lora": None},
        "dialogue": {"prompt": {"gap_frames": 6, "silence": [1], "tone": [2]}},
        "transcription": {
            "transcription": {"delay_seconds": 0.5, "silence_seconds": 1},
            "other": [True, False],
        },
        "synthesis": {
            "input_codebooks": 0,
            "synthesis": {"delay_frames": 16, "lookahead": 2},
            "guidance": {"default": 2, "distilled": [1.5, 2]},
            "voice": dict(dim=2, speakers=5, slots=10, rows=2, layers=1, heads=2)
            | {"suffix": ".s"},
        },
    }
    sealed = codec | {"checksum": manifest_checksum(codec)}
    yield json.dumps(sealed).encode("utf-8-sig")
    for task, fields in tasks.items():
        text = json.dumps(model | fields | {"task": task}, separators=(",", ":"))
        yield text.encode()


def wavs():
    pcm = np.linspace(-1, 1, 20).reshape(-1, 2)
    for container, subtype, endian in (
        ("WAV", "PCM_U8", "FILE"),
        ("WAV", "PCM_16", "BIG"),
        ("WAVEX", "PCM_24", "FILE"),
        ("WAV", "FLOAT", "FILE"),
        ("RF64", "DOUBLE", "FILE"),
    ):
        file = io.BytesIO()
        soundfile.write(file, pcm, 24000, subtype, endian, container)
        yield file.getvalue()


def voices():
    for dtype in (np.float32, np.float16):
        data = save({"speaker_wavs": np.ones((1, 2, 3), dtype)})
        yield data
    yield data.replace(b'"F16","shape"', b'"BF16","shape"').replace(b" ", b"", 1)


def texts():
    yield 'Il a dit: (oui) <break time="1.5s"/> l’été\u00a0🙂\r\n'.encode("utf-8-sig")
    yield b"<?xml v='1'?><speak>a<BREAK strength='weak' time=.5ms/>b<break/></speak>"
    yield 'a<break\u2003time="2s" >b\u3000c'.encode()


def tokenizers():
    for kind in ("unigram", "bpe", "word", "char"):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["ab aab bé é ab"]),
            model_writer=model,
            model_type=kind,
            vocab_size=12,
            hard_vocab_limit=False,
            user_defined_symbols=["<a>"],
            normalization_rule_name="identity",
            minloglevel=2,
        )
        yield model.getvalue()
    # A second normalizer adds a trie of three units, which turns byte 1 into "b".
    rules = np.array([12, 0, 3 << 10 | 0x101, 1 << 31], "<u4").tobytes() + b"b\0"
    yield model.getvalue() + bytes([0x1A, len(rules) + 2, 0x12, len(rules)]) + rules


SEEDS = {
    "manifest": manifests,
    "text": texts,
    "tokenizer": tokenizers,
    "voice": voices,
    "wav": wavs,
}
