# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""SRT and WebVTT from timed words."""

import pytest

from examples.models.moshi import Word
from examples.models.moshi.common import subtitles


def spoken(text, start=0.0):
    return [
        Word(word, start + 0.25 * i, start + 0.25 * (i + 1))
        for i, word in enumerate(text.split())
    ]


def test_a_sentence_or_a_pause_ends_a_cue():
    words = spoken("Hello there. How") + spoken("déjà vu", start=3723.5)
    assert subtitles.srt(words) == (
        "1\n00:00:00,000 --> 00:00:00,500\nHello there.\n\n"
        "2\n00:00:00,500 --> 00:00:00,750\nHow\n\n"
        "3\n01:02:03,500 --> 01:02:04,000\ndéjà vu\n\n"
    )


def cues(words):
    return [cue.split("\n", 2)[2] for cue in subtitles.srt(words).split("\n\n")[:-1]]


@pytest.mark.parametrize(
    "text",
    [
        "Dr. Lee met Mr. Kay in the U.S. today.",
        "Il dit « Tu viens ? »|Elle rit.",
        'He said "Stop."|She left…|Why?|(Nobody knows.)|Fine.',
        '"Stop!" he said.|« Non ! » dit-elle.',
        "M. Roy et J.-P. Sartre.|Voilà l'U.E. Mme. Roy.",
        "So do I.|No.|Take No. 5, figs, etc. and go.|It was 1999.|20 came.",
        "Ask the U.S. Army, e.g. Gen. Lee.|She said 'go.'|Good.",
    ],
)
def test_a_cue_ends_where_the_sentence_does(text):
    assert cues(spoken(text.replace("|", " "))) == text.split("|")


@pytest.mark.parametrize("before", range(20))
def test_no_line_parts_a_word_from_its_marks(before):
    text = before * "mot " + 9 * "et « pourquoi ? » "
    lines = "\n".join(cues(spoken(text))).splitlines()
    assert " ".join(lines).split() == text.split()
    assert all(s[0] not in "?»" and s[-1] != "«" and len(s) <= 42 for s in lines)


def test_marks_wait_through_a_pause_but_keep_a_cue_within_its_limits():
    assert cues(spoken("« Viens") + spoken("! » Non", 2)) == ["« Viens ! »", "Non"]
    assert cues(spoken("Viens") + spoken("!", 60)) == ["Viens", "!"]
    lines = "\n".join(cues(spoken(99 * "... "))).splitlines()
    assert max(map(len, lines)) <= 42 and "".join(lines).count("...") == 99


def test_long_speech_is_cut_into_two_short_lines_and_loses_nothing():
    words = spoken(" ".join(f"word{i}" for i in range(100)))
    cues = [cue.splitlines()[2:] for cue in subtitles.srt(words).split("\n\n")[:-1]]
    assert all(len(cue) <= 2 and max(map(len, cue)) <= 42 for cue in cues)
    assert " ".join(sum(cues, [])).split() == [word.word for word in words]


def test_text_cannot_become_markup_or_a_new_cue():
    words = [*spoken("<b>R&D --> {\\an8}"), Word("a\n\nb", 0.75, 1)]
    assert subtitles.webvtt(words) == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n&lt;b&gt;R&amp;D --&gt; {\\an8} a b\n\n"
    )
    _, _, line = subtitles.srt(words).strip().splitlines()
    assert not any(markup in line for markup in ("<b", "-->", "{\\"))
    assert line.replace("\N{WORD JOINER}", "") == "<b>R&D --> {\\an8} a b"


def test_cues_have_a_length_and_do_not_overlap():
    times = subtitles.webvtt([Word("A!", 0, 0), Word("B!", 0, 0)]).splitlines()[2::3]
    assert times == ["00:00:00.000 --> 00:00:00.080", "00:00:00.080 --> 00:00:00.160"]


def test_no_words_give_a_valid_empty_file():
    assert (subtitles.srt([]), subtitles.webvtt([])) == ("", "WEBVTT\n\n")
