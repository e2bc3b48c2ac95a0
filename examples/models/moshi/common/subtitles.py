# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Timed words as SRT and WebVTT."""

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator

from .results import Word

_LINE = 42  # characters, of which a cue has two lines
_MAX_SECONDS = 7.0
_PAUSE_SECONDS = 0.7

_TIE = "\N{NO-BREAK SPACE}"
_OPENING, _CLOSING = "«‹“„([¿¡", "»›”’\"')]」』"
_STOPS = ".?!…。？！"
# English and French, which the models write. A missed end only makes a longer cue.
_ABBREVIATION = re.compile(
    r"(?:Mr|Mrs|Ms|Dr|Prof|Pr|St|Ste|Mt|Rev|Gen|Col|Capt|Lt|Sgt|Sen|Gov|MM|Mme|Mlle"
    r"|vs|cf|[A-HJ-ZÉ]|(?:[^\W\d]\.-?)+[^\W\d])\."
)
_BEFORE_A_NUMBER = re.compile(
    r"(?:no|p|pp|vol|fig|art|approx|env|jan|feb|aug|sept?|oct|nov|dec)\.", re.IGNORECASE
)


def srt(words: Iterable[Word]) -> str:
    # SRT has no escapes. Players take < and { to open markup, which a joiner prevents.
    def escape(line: str) -> str:
        for mark in ("<", "{"):
            line = line.replace(mark, f"{mark}\N{WORD JOINER}")
        return line.replace("-->", "--\N{WORD JOINER}>")

    return "".join(f"{i}\n{cue}" for i, cue in enumerate(_cues(words, ",", escape), 1))


def webvtt(words: Iterable[Word]) -> str:
    cues = _cues(words, ".", lambda line: html.escape(line, quote=False))
    return "WEBVTT\n\n" + "".join(cues)


def _cues(
    words: Iterable[Word], point: str, escape: Callable[[str], str]
) -> Iterator[str]:
    shown = 0  # milliseconds; a cue needs a length, and must not overlap the last
    for group in groups(words):
        start = max(round(1000 * group[0].start), shown)
        shown = max(round(1000 * group[-1].end), start + 80)
        text = "\n".join(map(escape, _lines(group)))
        yield f"{_clock(start, point)} --> {_clock(shown, point)}\n{text}\n\n"


def _lines(words: list[Word]) -> list[str]:
    text = " ".join(_TIE.join(_text([w]) for w in unit) for unit in _units(words))
    lines = textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False)
    return [line.replace(_TIE, " ") for line in lines]


def _text(words: list[Word]) -> str:
    return " ".join(part for word in words for part in word.word.split())


def _units(words: Iterable[Word]) -> Iterator[list[Word]]:
    """Each word with the marks that stand apart from it, as in « viens ? »."""
    unit: list[Word] = []
    for word in (word for word in words if word.word.strip()):
        if unit and (
            word.end - unit[0].start > _MAX_SECONDS
            or len(_text([*unit, word])) > _LINE
            or (
                _text(unit).strip(f" {_OPENING}")
                and _text([word]).strip(f",;:%{_STOPS}{_CLOSING}")
            )
        ):
            yield unit
            unit = []
        unit.append(word)
    if unit:
        yield unit


def _ends_a_sentence(text: str, following: str) -> bool:
    bare = text.lstrip(f" \"'{_OPENING}").rpartition("'")[2]  # of l'U.E.
    return (
        text.rstrip(f" {_CLOSING}").endswith(tuple(_STOPS))
        and not following[0].islower()
        and not _ABBREVIATION.fullmatch(bare)
        and not (following[0].isdigit() and _BEFORE_A_NUMBER.fullmatch(bare))
    )


def groups(words: Iterable[Word]) -> Iterator[list[Word]]:
    group: list[Word] = []
    last = ""
    for unit in _units(words):
        if group and (
            _ends_a_sentence(last, _text(unit))
            or unit[0].start - group[-1].end > _PAUSE_SECONDS
            or unit[-1].end - group[0].start > _MAX_SECONDS
            or len(_lines(group + unit)) > 2
        ):
            yield group
            group = []
        group += unit
        last = _text(unit)
    if group:
        yield group


def _clock(milliseconds: int, point: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{rest:03}"
