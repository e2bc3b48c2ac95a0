# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Names an argument of the wrong type, before ctypes or a library stumbles on it."""

import functools
import inspect
import os
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from .errors import MoshiError, keyword

_F = TypeVar("_F", bound=Callable[..., Any])

# What an annotation accepts, NumPy's numbers too. Any other is left to the function.
_KINDS: dict[Any, tuple[str, Any]] = {
    int: ("a whole number", typing.SupportsIndex),
    float: ("a number", typing.SupportsFloat),
    str: ("a string", str),
    Path: ("a path", os.PathLike),
    Sequence: ("a list", (Sequence, set)),
    Callable: ("a function", Callable),
    type(None): ("None", type(None)),
}


def typed(function: _F) -> _F:
    signature = inspect.signature(function)
    checked = {
        name: kinds
        for name, parameter in signature.parameters.items()
        if (kinds := _kinds(parameter.annotation))
    }

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        for name in (name for name in checked if name in given):
            many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            for value in given[name] if many else [given[name]]:
                _check(name, value, checked[name])
        return function(*arguments, **keywords)

    return cast(_F, call)


def _kinds(annotation: Any) -> list[tuple[str, Any]]:
    union = isinstance(annotation, types.UnionType)
    members = typing.get_args(annotation) if union else [annotation]
    plain = [typing.get_origin(member) or member for member in members]
    return [_KINDS[each] for each in plain] if _KINDS.keys() >= {*plain} else []


def _check(name: str, value: Any, kinds: list[tuple[str, Any]]) -> None:
    if not any(isinstance(value, kind) for _, kind in kinds):
        wanted = " or ".join(text for text, _ in kinds if text != "None")
        raise MoshiError(f"{keyword(name)} must be {wanted}, not {value!r:.60}")
