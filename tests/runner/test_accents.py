# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The runner joins letters and accents as Python's unicodedata does."""

import random
from unicodedata import combining, name, normalize

import pytest

from ..conftest import call

SCRIPTS = ("LATIN", "GREEK", "CYRILLIC", "HIRAGANA", "KATAKANA", "HANGUL")
LETTERS = [
    letter
    for letter in map(chr, range(0x10000))
    if name(letter, "").startswith(SCRIPTS) and normalize("NFC", letter) == letter
]
JOINED = "".join(normalize("NFD", letter)[1:] for letter in LETTERS)
MARKS = sorted(set(filter(combining, JOINED)))


@pytest.fixture
def joined(sanitized):
    def join(texts):
        result = call(sanitized / "accents_driver", stdin="\n".join(texts).encode())
        assert result.returncode == 0, result.stderr
        return result.stdout.decode().split("\n")[:-1]

    return join


def test_every_letter_is_put_together_again(joined):
    assert joined(normalize("NFD", letter) for letter in LETTERS) == LETTERS


def test_marks_in_any_order_on_any_letter(joined):
    choose = random.Random(0)
    letters = [*"aeouAEOUsαηωυиか é ê ơ ạ ᾳ 가각🙂日\u1100\u1161\u11a7\u11a8"]
    texts = [
        "".join(choose.choices(letters + MARKS, k=choose.randint(1, 8)))
        for _ in range(10000)
    ]
    assert joined(texts) == [normalize("NFC", text) for text in texts]
