# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A record for each back end. A new one is a row here, and a file of its name.

That file has `prepare(program, quantization, target)`, which transforms and quantizes in
place and returns a note for each layer that fell back, and `lower(program, target)`.
With an SDK it has `check(target)`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType

from ..common.limits import MAX_CONTEXT
from .qnn_sdk import sdk_environment


@dataclass(frozen=True)
class Backend:
    name: str
    attentions: tuple[str, ...]  # what it can do with the caches, its default first
    weights: str = ""  # an accelerator's name for quantized weights of {bits} bits
    floats: str = "fp16"  # what an accelerator computes in
    head: str | None = None  # its scheme for the logits beside 4-bit layers, if another
    calibrated: bool = False  # quantized activations need their ranges beforehand
    max_state_context: int = MAX_CONTEXT
    # Its own options, each with its default first.
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    by_row: tuple[str, ...] = ()  # the compute units that cannot take scales in blocks
    needs: Mapping[str, str] = field(default_factory=dict)  # each with an example
    sdk: Callable[[], dict[str, str]] | None = None  # gives a worker's environment

    def takes(self, option: str) -> bool:
        if option == "accelerate":
            return bool(self.weights)
        return option in self.choices or option in self.needs

    def transforms(self) -> ModuleType:
        """On demand: its libraries are slow to import, and not on every machine."""
        return import_module(f".{self.name}", __package__)


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("cpu", ("kernel",)),
        Backend("xnnpack", ("kernel", "inputs", "state")),
        Backend(
            "coreml",
            ("inputs", "state"),
            weights="{bits}w",
            head="8da8w",
            max_state_context=2**15 - 1,  # it indexes its state with 16 bits
            choices={"compute_units": ("all", "cpu_and_ne", "cpu_and_gpu", "cpu_only")},
            by_row=("all", "cpu_and_ne"),
        ),
        Backend(
            "qnn",
            ("inputs",),
            weights="16a{bits}w",
            calibrated=True,
            needs={"soc": "SM8650 for Snapdragon 8 Gen 3"},
            sdk=sdk_environment,
        ),
        Backend(
            "vulkan",
            ("state", "kernel"),
            weights="{bits}w",
            floats="fp32",
            head="8da8w",
        ),
    )
}


def backends_where(condition: Callable[[Backend], bool]) -> str:
    """For a message."""
    return " or ".join(name for name, record in BACKENDS.items() if condition(record))
