# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Turns one program into a .pte file, and its entry in the manifest."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from executorch.exir import ExecutorchProgramManager
from executorch.exir.schema import DelegateCall, KernelCall
from torch import Tensor, nn

from .backends import xnnpack
from .checkpoint import Codec
from .plan import ProgramSpec
from .presets import Quantization
from .programs import load_program
from .quantize import QuantizedTable


def write_program(
    folder: Path, checkpoint: Codec, spec: ProgramSpec, quantization: Quantization
) -> dict[str, Any]:
    program = load_program(checkpoint, spec)
    notes = xnnpack.prepare(program, quantization)
    lowered = xnnpack.lower(program)
    path = folder / f"{spec.name}.pte"
    with path.open("wb") as file:
        lowered.write_to_file(file)

    size = path.stat().st_size
    tables = _bytes(
        tensor
        for module in program.module.modules()
        if isinstance(module, (nn.Embedding, QuantizedTable))
        for tensor in module.state_dict().values()
    )
    caches = _bytes(program.caches.values())
    voice = _bytes(t for name, t in program.caches.items() if name.startswith("voice"))
    return {
        "name": spec.name,
        "file": path.name,
        "component": program.component,
        "bytes": size,
        "cache_bytes": caches - voice,
        "voice_bytes": voice,
        # A frame reads every weight and cache, but only a few rows of each table.
        "bytes_per_frame": max(size - tables, 0) + caches,
        "inputs": list(program.buffers()),
        "outputs": program.outputs,
        **_placement(lowered),
        "notes": notes,
    }


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _placement(lowered: ExecutorchProgramManager) -> dict[str, Any]:
    """How many delegate calls there are, and which operators run outside them."""
    plan = lowered.executorch_program.execution_plan[0]
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    outside = (
        plan.operators[c.op_index].name for c in calls if isinstance(c, KernelCall)
    )
    return {
        "delegate_calls": sum(isinstance(call, DelegateCall) for call in calls),
        "other_operators": dict(Counter(outside)),
    }
