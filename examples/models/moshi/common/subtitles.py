# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Timed words as SRT and WebVTT."""

import html
import textwrap
from collections.abc import Callable, Iterable, Iterator

from .results import Word

_LINE = 42  # characters, of which a cue has two lines
_MAX_SECONDS = 7.0
_PAUSE_SECONDS = 0.7


def srt(words: Iterable[Word]) -> str:
    # SRT has no escapes. Players take < and { to open markup, which a joiner prevents.
    def escape(line: str) -> str:
        for mark in ("<", "{"):
            line = line.replace(mark, f"{mark}\N{WORD JOINER}")
        return line.replace("-->", "--\N{WORD JOINER}>")

    return "".join(f"{i}\n{cue}" for i, cue in enumerate(_cues(words, ",", escape), 1))


def webvtt(words: Iterable[Word]) -> str:
    return "WEBVTT\n\n" + "".join(
        _cues(words, ".", lambda line: html.escape(line, quote=False))
    )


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
    text = " ".join(part for word in words for part in word.word.split())
    return textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False)


def groups(words: Iterable[Word]) -> Iterator[list[Word]]:
    group: list[Word] = []
    for word in (word for word in words if word.word.strip()):
        if group and (
            group[-1].word.endswith((".", "?", "!"))
            or word.start - group[-1].end > _PAUSE_SECONDS
            or word.end - group[0].start > _MAX_SECONDS
            or len(_lines([*group, word])) > 2
        ):
            yield group
            group = []
        group.append(word)
    if group:
        yield group


def _clock(milliseconds: int, point: str) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{rest:03}"
