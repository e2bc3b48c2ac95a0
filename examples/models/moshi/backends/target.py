# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Where each part of a bundle runs, and in what form."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..common.errors import MoshiError
from ..programs.schemes import Quantization

BACKENDS = ("xnnpack", "coreml", "qnn")
PARTS = ("temporal", "depth", "decoder", "encoder")
COMPUTE_UNITS = ("all", "cpu_and_ne", "cpu_and_gpu", "cpu_only")
# What each back end can do with the attention caches, its default first.
ATTENTIONS = {
    "xnnpack": ("kernel", "inputs", "state"),
    "coreml": ("state", "inputs"),
    "qnn": ("inputs",),
}
_WEIGHTS = {
    "coreml": {"8da4w": "4w", "8da8w": "8w", "none": "fp16"},
    "qnn": {"8da4w": "16a4w", "8da8w": "16a8w", "none": "fp16"},
}


@dataclass(frozen=True)
class Target:
    backend: str = "xnnpack"
    accelerate: tuple[str, ...] = ()  # the parts that leave the CPU
    attention: str = "kernel"
    weights: str | None = None  # of the language model's transformers, if they do
    compute_units: str | None = None
    soc: str | None = None

    def backend_of(self, component: str) -> str:
        # A depth step's table and head stay behind, as programs of their own.
        part = "depth" if component == "depth_set" else component
        return self.backend if part in self.accelerate else "xnnpack"

    def attention_of(self, component: str) -> str:
        if self.backend_of(component) != self.backend:
            return "kernel"
        # Programs cannot share state, and Core ML writes it one token at a time.
        if self.attention == "state" and component != "temporal":
            return "inputs"
        return self.attention

    def cache_type(self, component: str) -> str:
        """For static attention."""
        if self.backend_of(component) == "xnnpack":
            return "fp32"
        if not self.calibrates(component):
            return "fp16"
        # The depth programs share their cache, so none of them can choose its scale.
        return "int16" if component == "temporal" else "fp32"

    def calibrates(self, component: str) -> bool:
        return (
            self.backend_of(component) == "qnn"
            and self.weights != "fp16"
            and component in ("temporal", "depth_set")
        )


CPU = Target()


def choose_target(
    backend: str,
    quantization: Quantization,
    accelerate: str | Sequence[str] | None = None,
    attention: str | None = None,
    compute_units: str | None = None,
    soc: str | None = None,
) -> Target:
    if backend not in BACKENDS:
        raise MoshiError(
            f"--backend must be one of {', '.join(BACKENDS)}, not {backend}"
        )
    for flag, value, owners in (
        ("--accelerate", accelerate, ("coreml", "qnn")),
        ("--compute-units", compute_units, ("coreml",)),
        ("--soc", soc, ("qnn",)),
    ):
        if value is not None and backend not in owners:
            raise MoshiError(f"{flag} applies only to --backend {' or '.join(owners)}")
    attention = attention or ATTENTIONS[backend][0]
    if attention not in ATTENTIONS[backend]:
        raise MoshiError(
            f"--attention must be {' or '.join(ATTENTIONS[backend])} "
            f"for --backend {backend}, not {attention}"
        )
    if backend == "xnnpack":
        return Target(attention=attention)

    parts = PARTS[:2] if accelerate is None else accelerate
    parts = parts.split(",") if isinstance(parts, str) else parts
    if not parts or not set(parts) <= set(PARTS):
        raise MoshiError(
            f"--accelerate takes a list from {','.join(PARTS)}, not {','.join(parts)!r}"
        )
    if backend == "qnn" and not soc:
        raise MoshiError(
            "--backend qnn needs --soc, such as SM8650 for Snapdragon 8 Gen 3"
        )
    if backend == "coreml":
        compute_units = compute_units or COMPUTE_UNITS[0]
        if compute_units not in COMPUTE_UNITS:
            raise MoshiError(
                f"--compute-units must be one of {', '.join(COMPUTE_UNITS)}, "
                f"not {compute_units}"
            )
    return Target(
        backend,
        tuple(part for part in PARTS if part in parts),
        attention,
        _WEIGHTS[backend][quantization.qlinear],
        compute_units,
        soc and soc.upper(),
    )
