# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The runner's own text encoder gives the ids of the sentencepiece package."""

import io
import json
import random

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from examples.models.moshi.common.source import EMBEDDED

from ..conftest import ROOT, call

PROSE = (ROOT / "benchmarks/prose.txt").read_text().split()
KNOWN = [*PROSE, *3 * "été l'œuf Straße 日本語 12 345 aaaa abab ... <tag> ﬁn".split()]
# What normalization rewrites, what no piece has, and what spells a special piece.
ODD = [
    *" |  |\t|\r\n|\u00a0|\u3000|\u200b|\ufeff|\x01|▁|\ufffd".split("|"),
    *"e\u0301 \u0301 ｶﾞ ㍿ ① Ａ ½ ™ … ’ İ ¨ 한 \u1112\u1161\u11ab 🙂 👩‍🔬 ж".split(),
    *"<s> </s> <unk> <0x41> <tag> <tag>s <ta Ⅷ aaaaaaa ababab".split(),
]
USER = {"user_defined_symbols": ["<tag>", "<tag>s", "Ⅷ", "he"]}
OPTIONS = {
    "default": {},
    "bytes": {"byte_fallback": True, **USER},
    "as llama": {
        **{"byte_fallback": True, "normalization_rule_name": "identity"},
        **{"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
        "split_digits": True,
    },
    "folded": {"normalization_rule_name": "nfkc_cf", "add_dummy_prefix": False},
    "suffix": {"treat_whitespace_as_suffix": True, **USER},
    "phrases": {"split_by_whitespace": False, "byte_fallback": True},
}


def train(kind, **options):
    choose, model = random.Random(0), io.BytesIO()
    gaps = [" ", " ", " ", "  "]
    SentencePieceTrainer.train(
        sentence_iterator=(
            choose.choice(gaps).join(choose.choices(KNOWN, k=8)) for _ in range(200)
        ),
        model_writer=model,
        model_type=kind,
        vocab_size=600,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def texts(count, seed=1):
    choose = random.Random(seed)
    kinds = [
        lambda: choose.choice(KNOWN).encode(),
        lambda: b" ",
        lambda: choose.choice(ODD).encode(),
        lambda: chr(choose.randrange(1, 0xD800)).encode(),
    ]
    return [b"", *(part.encode() for part in ODD)] + [
        b"".join(make() for make in choose.choices(kinds, [9, 6, 4, 1], k=length))
        for length in choose.choices([1, 2, 3, 10, 40], k=count)
    ]


TEXTS = texts(300)


def theirs(model):
    processor = SentencePieceProcessor(model_proto=model)
    return [processor.encode(text) for text in TEXTS]


@pytest.fixture
def ours(sanitized, tmp_path):
    def encode(*models, texts=TEXTS):
        paths = [tmp_path / f"{index}.model" for index in range(len(models))]
        for path, model in zip(paths, models, strict=True):
            path.write_bytes(model)
        stdin = b"".join(text + b"\0" for text in texts)
        result = call(sanitized / "tokenizer_driver", *paths, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return encode


def assert_same(ours, model):
    for text, got, wanted in zip(TEXTS, *ours(model), theirs(model), strict=True):
        assert got == wanted, text


def edited(model, edit):
    proto = ModelProto.FromString(model)
    edit(proto)
    return proto.SerializeToString()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_the_ids_are_sentencepieces(ours, kind, options):
    assert_same(ours, train(kind, **OPTIONS[options]))


def test_so_are_those_of_word_and_character_models(ours):
    assert_same(ours, (EMBEDDED / "tokenizer.model").read_bytes())
    assert_same(ours, train("word", byte_fallback=True))
    assert_same(ours, train("char", **USER))


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_so_are_those_of_an_edited_model(ours, kind):
    def retire(proto):
        for piece in proto.pieces[5::3]:
            piece.type = piece.UNUSED if len(piece.piece) > 1 else piece.type

    def tie(proto):
        for piece in proto.pieces:
            piece.score = piece.score // 4 * 4

    def unescape(proto):
        proto.normalizer_spec.escape_whitespaces = False

    model = train(kind)
    for edit in (retire, tie, unescape):
        assert_same(ours, edited(model, edit))


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_control_the_texts_show_a_wrong_score_rule_or_space(ours, kind):
    def rescore(proto):
        for piece in proto.pieces:
            piece.score = -len(piece.piece)

    model = train(kind, byte_fallback=True)
    edits = [
        rescore,
        lambda proto: proto.normalizer_spec.ClearField("precompiled_charsmap"),
        lambda proto: setattr(proto.normalizer_spec, "remove_extra_whitespaces", False),
    ]
    results = ours(*(edited(model, edit) for edit in edits))
    assert all(len(result) == len(TEXTS) for result in results)
    assert theirs(model) not in results


def test_a_damaged_model_is_refused_by_name(ours):
    model = train("bpe", byte_fallback=True, normalization_rule_name="identity")
    edits = [
        lambda proto: proto.pieces.pop(0),  # the unknown piece
        lambda proto: proto.pieces.pop(100),  # a byte
        lambda proto: proto.pieces.append(proto.pieces[-1]),
        lambda proto: proto.pieces.add(),
        lambda proto: proto.pieces.add(piece="new", score=float("nan")),
        lambda proto: proto.ClearField("normalizer_spec"),
        lambda proto: setattr(proto.normalizer_spec, "precompiled_charsmap", b"long"),
    ]
    damaged = [model[:end] for end in range(0, len(model), 97)]
    damaged += [b"version https://git-lfs", *(edited(model, edit) for edit in edits)]
    for index, result in enumerate(ours(*damaged, texts=[b"a"])):
        assert f"/{index}.model is missing or damaged" in result
