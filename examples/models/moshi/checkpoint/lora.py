# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A LoRA fine-tune, merged into each tensor as it is read."""

from pathlib import Path

from torch import Tensor

from ..common.errors import MoshiError, keyword, nearest
from ..common.source import Source, is_address
from .fields import Fields
from .shapes import Shapes
from .tensors import TensorFile, Tensors, read_header, stored_name

# What moshi-finetune saves: an adapter, or else all the weights with it merged in.
ADAPTER_NAME, MERGED_NAME = "lora.safetensors", "consolidated.safetensors"


def find_adapter(name: str | Path, scaling: float) -> tuple[Path, float]:
    """`name` is a file, a folder or a hub id. A config.json there gives the scaling."""
    path = Path(name).expanduser()
    if path.suffix == ".safetensors" and not is_address(name) and not path.exists():
        near = nearest(path.name, (each.name for each in path.parent.glob("*")))
        hint = f'; did you mean "{near}"?' if near else ""
        raise MoshiError(f"{keyword('lora')} {name} does not exist{hint}")
    source = Source(path.parent if path.is_file() else name)
    file = path.name if path.is_file() else None
    if config := source.find("config.json"):
        fields = Fields.read(config)
        scaling = fields.number("lora_scaling", scaling)
        fields.drop_empty("lora_name")
        file = file or fields.file_name("lora_name")
    found = None if file else source.find(ADAPTER_NAME) or source.find(MERGED_NAME)
    return found or source.require(file or ADAPTER_NAME), scaling


class MergedTensors:
    """The adapter has low-rank updates, and may replace whole tensors such as tables."""

    def __init__(
        self, base: Tensors, shapes: Shapes, adapter: Path, scaling: float
    ) -> None:
        self.path, self.adapter_path, self.scaling = base.path, adapter, scaling
        stored = read_header(adapter)
        ranks = [
            s[-1]
            for key, (s, _) in stored.items()
            if key.endswith("lora_B.weight") and s
        ]
        if not ranks:
            raise MoshiError(
                f"{adapter} is not a LoRA adapter: it has no lora_B tensor"
            )
        self.rank = ranks[0]
        self._held: Shapes = {}
        for name, shape in shapes.items():
            down, up = _factors(name)
            if len(shape) == 2 and (
                stored_name(down, stored) or stored_name(up, stored)
            ):
                self._held |= {down: (self.rank, shape[1]), up: (shape[0], self.rank)}
            if stored_name(name, stored):
                self._held[name] = shape
        self._base, self._adapter = base, TensorFile(adapter, self._held)

    def __getitem__(self, name: str) -> Tensor:
        tensor = (self._adapter if name in self._held else self._base)[name]
        down, up = _factors(name)
        if down in self._held:
            tensor.addmm_(self._adapter[up], self._adapter[down], alpha=self.scaling)
        return tensor


def _factors(name: str) -> tuple[str, str]:
    layer = name.removesuffix(".weight")
    return f"{layer}.lora_A.weight", f"{layer}.lora_B.weight"
