# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The exceptions that this package raises on purpose."""

import difflib
import re
from collections.abc import Callable, Iterable

_KEYWORD = re.compile(r"\0(\w+)=(\w*)\0")


def keyword(name: str, value: str | bool = "") -> str:
    """Stands for an option in a MoshiError's message, to be spelt as its caller does."""
    return f"\0{name}={value}\0"


def _as_python(name: str, value: str) -> str:
    shown = value if value == "True" else f'"{value}"'
    return f"`{name}={shown}`" if value else f"`{name}`"


def _spell(marked: str, spell: Callable[[str, str], str]) -> str:
    return _KEYWORD.sub(lambda match: spell(match[1], match[2]), marked)


class Worded(str):
    """A line with keywords in it. By itself, it spells them for Python."""

    _marked: str

    def __new__(cls, marked: str) -> "Worded":
        line = super().__new__(cls, _spell(marked, _as_python))
        line._marked = marked
        return line

    def worded(self, spell: Callable[[str, str], str]) -> str:
        return _spell(self._marked, spell)


class MoshiError(Exception):
    """A failure that the user can fix. Its message names the cause."""

    def __init__(self, *arguments: object) -> None:
        self._message = str(Exception(*arguments))
        marked = _KEYWORD.search(self._message)
        super().__init__(*((self.worded(_as_python),) if marked else arguments))

    def worded(self, spell: Callable[[str, str], str]) -> str:
        """The message, with `spell(name, value)` for each keyword in it."""
        return _spell(self._message, spell)


class Cancelled(MoshiError):
    """The stream was ended by `Session.cancel`."""


class _WrongKind(MoshiError):
    def __init__(self, message: str, given: object = "") -> None:
        super().__init__(message)
        self.given = str(given)


class NotABundle(_WrongKind):
    """What was given as a bundle is something to export."""


class NotACheckpoint(_WrongKind):
    """What was given to export is a bundle already."""


def nearest(name: str, others: Iterable[str]) -> str | None:
    """The one that is `name` misspelt. The cutoff admits "config (1).json"."""
    folded = {other.casefold(): other for other in sorted(others) if other != name}
    close = difflib.get_close_matches(name.casefold(), folded, 1, cutoff=0.84)
    return folded[close[0]] if close else None


def one_of(name: str, value: str, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise MoshiError(
            f"{keyword(name)} must be one of {', '.join(allowed)}, not {value}"
        )
    return value
