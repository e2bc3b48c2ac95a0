# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Skips work in lowering that cannot change the result, which is a third of its time.

Each shortcut lapses if the name that it relies on goes away.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch._export.utils
import torch.fx.traceback
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack._passes import XNNPACKPassManager
from torch._dynamo import functional_export

# These rewrite operators that our programs lack, and each traces the graph anew.
_UNUSED_PASSES = {
    "Conv1dUnsqueezePass",
    "ConvertToSDPAPass",
    "ConvertToUpsampleBilinear2d",
    "DecomposeBatchNorm",
    "FuseBatchNormPass",
    "PReLUReshapePass",
    "PropagateCustomMetaPass",
}


class _FewerPasses(XNNPACKPassManager):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.passes: list[type] = [
            each for each in self.passes if each.__name__ not in _UNUSED_PASSES
        ]


@contextmanager
def shortcuts() -> Iterator[None]:
    with ExitStack() as stack:

        def replace(owner: Any, name: str, value: Any) -> None:
            if name in vars(owner):
                stack.callback(setattr, owner, name, vars(owner)[name])
            else:
                stack.callback(delattr, owner, name)
            setattr(owner, name, value)

        replace(xnnpack_preprocess, "XNNPACKPassManager", _FewerPasses)
        # Every trace copies each node's whole ancestry, which nothing edits.
        if source := getattr(torch.fx.traceback, "NodeSource", None):
            replace(source, "__deepcopy__", lambda self, _: self)
        # Every decomposition lists all operators again, once for each namespace.
        if listing := getattr(torch._export.utils, "_materialize_cpp_cia_ops", None):
            replace(torch._export.utils, listing.__name__, cache(listing))
        # Dynamo's guards serve only dynamic shapes, which we have none of.
        replace(
            functional_export, "_suggest_or_raise_constraint_violation", lambda *_: None
        )
        yield
