# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A bundle that is loaded once, for many streams."""

import ctypes
import os
from pathlib import Path
from typing import Any

from ..common.typed import typed
from . import arguments, c_api
from .handle import Handle
from .session import Session


class Model:
    """Its sessions share its weights. Any thread may use it, and close it in any order."""

    @typed
    def __init__(self, bundle: str | Path, *, threads: int | None = None) -> None:
        arguments.check_options(threads=threads)
        native = c_api.library()
        self._bundle = Path(bundle).absolute()
        self._handle = Handle(self, "model", native.moshi_model_close)
        with self._handle.kept() as pointer:
            native.moshi_model_open(os.fsencode(self._bundle), threads or 0, pointer)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def session(self, **options: Any) -> Session:
        """A stream that owns only its caches and state. `options` are Session's."""
        return _SharedSession(self, **options)

    def close(self) -> None:
        """Open sessions go on working, and the weights are freed with the last one."""
        self._handle.close()


class _SharedSession(Session):
    def __init__(self, model: Model, **options: Any) -> None:
        self._model = model
        super().__init__(model._bundle, **options)

    def _open(
        self, bundle: str | Path, options: c_api.Options, pointer: ctypes.c_void_p
    ) -> None:
        with self._model._handle.kept() as model:
            self._native.moshi_model_session(model, options, pointer)
