# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's streaming speech models on ExecuTorch. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .audio import load_audio
    from .errors import MoshiError
    from .export_moshi import export
    from .info import bundle_info
    from .live import Live
    from .native import library_path, runner_path
    from .results import Output, Scores, Stats, Word
    from .session import Session

__all__ = [
    "Live",
    "MoshiError",
    "Output",
    "Scores",
    "Session",
    "Stats",
    "Word",
    "bundle_info",
    "export",
    "library_path",
    "load_audio",
    "runner_path",
]

_MODULES = (
    "errors",
    "native",
    "info",
    "results",
    "session",
    "live",
    "audio",
    "export_moshi",
)


def __getattr__(name: str) -> Any:
    # On demand, because `python -m` warns if its module is already imported.
    if name in __all__:
        for module in (import_module(f".{module}", __name__) for module in _MODULES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
