# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Kyutai's streaming speech models on ExecuTorch. docs/python.md describes this API."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .common import subtitles
    from .common.audio import load_audio
    from .common.bundle import check_bundle
    from .common.errors import Cancelled, MoshiError
    from .common.info import bundle_info
    from .common.results import Output, Scores, Stats, Word
    from .export_moshi import export
    from .runtime.live import Live
    from .runtime.model import Model
    from .runtime.native import library_path, runner_path
    from .runtime.session import Session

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
    "common.bundle",
    "common.info",
    "common.results",
    "runtime.session",
    "runtime.model",
    "runtime.live",
    "common.audio",
    "export_moshi",
)
# Released programs and their pickles name these without the layer.
_SHORT_PATHS = {
    f"{__name__}.{name}": f"{__name__}.{layer}.{name}"
    for layer, names in (
        ("common", ("audio", "errors", "info", "results", "subtitles")),
        ("runtime", ("live", "native", "session")),
    )
    for name in names
}


def __getattr__(name: str) -> Any:
    # On demand, because `python -m` warns if its module is already imported.
    if f"{__name__}.{name}" in _SHORT_PATHS:
        return import_module(f"{__name__}.{name}")
    if name in __all__:
        for module in (import_module(f".{home}", __name__) for home in _HOMES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _ShortPathImporter:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in _SHORT_PATHS else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_SHORT_PATHS[module.__name__])


sys.meta_path.append(_ShortPathImporter())
