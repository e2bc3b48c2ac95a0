# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's streaming speech models on ExecuTorch. docs/library.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .common import subtitles
    from .common.audio.reading import load_audio
    from .common.errors import Cancelled, MoshiError
    from .common.results import Output, Scores, Stats, Word
    from .export_moshi import export
    from .runtime.bundle import bundle_info, check_bundle
    from .runtime.live import Live
    from .runtime.native import library_path, runner_path
    from .runtime.session import Model, Session

__all__ = [
    "Cancelled",
    "Live",
    "Model",
    "MoshiError",
    "Output",
    "Scores",
    "Session",
    "Stats",
    "Word",
    "bundle_info",
    "check_bundle",
    "export",
    "library_path",
    "load_audio",
    "runner_path",
    "subtitles",
]

# The modules that define those names, the quickest to import first.
_HOMES = (
    "common.errors",
    "runtime.native",
    "runtime.bundle",
    "common.results",
    "runtime.session",
    "runtime.live",
    "common.audio.reading",
    "export_moshi",
)


def __getattr__(name: str) -> Any:
    # On demand, because `python -m` warns if its module is already imported.
    if name == "subtitles":
        return import_module(".common.subtitles", __name__)
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f".{home}", __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
