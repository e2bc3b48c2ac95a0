# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A SentencePiece model with one piece for each English digit."""

import io

import sentencepiece

from .speech import ENGLISH

UNKNOWN, BOS, EOS, PAD = range(4)
SIZE = 4 + len(ENGLISH)


def token(digit: int) -> int:
    return 4 + digit


def train() -> bytes:
    model = io.BytesIO()
    # Pieces are numbered by falling frequency, so this puts the digits in order.
    text = [word for digit, word in enumerate(ENGLISH) for _ in range(20 - digit)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_writer=model,
        model_type="word",
        vocab_size=SIZE,
        unk_id=UNKNOWN,
        bos_id=BOS,
        eos_id=EOS,
        pad_id=PAD,
        # The default rule adds a table of 240 KB.
        normalization_rule_name="identity",
        minloglevel=2,
    )
    return model.getvalue()
