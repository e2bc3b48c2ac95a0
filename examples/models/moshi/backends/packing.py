# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A matrix in the layout that the runner's kernels read: see docs/internals.md."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

STRIP, BLOCK = 16, 32  # outputs and inputs, as in runner/kernels/strip_kernels.h


@dataclass(frozen=True)
class Packed:
    strips: Tensor  # [strips, bytes]
    bits: int
    group: int = 0  # inputs that share a scale
    gain: float = 1.0  # of the whole matrix


def pack_floats(weight: Tensor, bits: int) -> Packed:
    weight, gain = _to_half(weight) if bits == 16 else (weight, 1.0)
    return Packed(_bytes(_by_strips(weight).mT), bits, gain=gain)


def pack_integers(values: Tensor, scales: Tensor, bits: int) -> Packed:
    """`values` is signed, [outputs, inputs], and `scales` [outputs, groups]."""
    values = _by_strips(F.pad(values, (0, -values.shape[1] % BLOCK)))
    strips, groups = len(values), scales.shape[1]
    # Four inputs of one output are side by side: one 32-bit lane.
    quads = values.view(torch.int32).mT.contiguous().view(torch.uint8)
    quads = quads.view(strips, -1, 4 * STRIP)
    if bits == 4:
        quads = quads + 8
        quads = quads[:, 0::2] | quads[:, 1::2] << 4
    elif bits == 6:
        fours = (quads + 32).unflatten(1, (-1, 4))
        # The top two bits of three vectors make up a fourth.
        shifts = torch.tensor([[6], [4], [2]], dtype=torch.uint8)
        quads = fours[:, :, :3] | fours[:, :, 3:] << shifts & 0xC0
    halves, gain = _to_half(scales)
    parts = (_bytes(_by_strips(halves).mT), quads)
    whole = torch.cat([part.view(strips, groups, -1) for part in parts], 2)
    return Packed(whole.flatten(1), bits, values.shape[2] // groups, gain)


def _to_half(values: Tensor) -> tuple[Tensor, float]:
    """Near the top of fp16's range, where small values keep all their bits."""
    peak = float(values.abs().max())
    gain = 2.0 ** max(math.frexp(peak)[1] - 15, -100)
    return (values / gain).half(), gain


def _by_strips(matrix: Tensor) -> Tensor:
    padded = F.pad(matrix, (0, 0, 0, -len(matrix) % STRIP))
    return padded.reshape(-1, STRIP, matrix.shape[1])


def _bytes(strips: Tensor) -> Tensor:
    return strips.flatten().view(torch.uint8).view(len(strips), -1)
