# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Chooses a matrix's integers and scales, for fewer than 8 bits.

torchao's own GPTQ is a prototype for other tensor types, and cannot take the columns in
order of importance while the groups stay in place.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_DAMPING = 0.01
_PRIOR = 0.5  # inputs for each column, at which a correlation is half believed
_STEPS = (-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0)  # past the last level


@dataclass(frozen=True)
class Grid:
    bits: int
    group: int
    signed: bool  # a scale may be negative, which gives either sign the extra level

    def round(self, ratios: Tensor) -> Tensor:
        most = 2 ** (self.bits - 1)
        return ratios.round_().clamp_(-most, most - 1)


def search_scales(weight: Tensor, grid: Grid, importance: Tensor | None) -> Tensor:
    """[rows, groups]: of a few, those with the least error, weighted by column.

    With nothing known of the columns, large weights count for more.
    """
    groups = weight.unflatten(1, (-1, grid.group))
    if importance is None:
        squares = groups.square()
        importance = (squares + squares.mean(2, keepdim=True)).sqrt_()
    else:
        importance = importance.view(-1, grid.group)
    weighted, most = groups * importance, 2 ** (grid.bits - 1)
    low, high = groups.aminmax(dim=2)
    if grid.signed:
        peak = torch.where(high > -low, -high, -low)
    else:
        peak = torch.maximum(-low, high * most / (most - 1))
    peak = torch.where(peak.abs() < 1e-20, 1e-20, peak)
    best, best_score = peak / most, torch.zeros_like(peak)
    for step in _STEPS:
        values = grid.round(groups * ((most + step) / peak)[..., None])
        along = (weighted * values).sum(2)
        scale = along / values.square_().mul_(importance).sum(2)
        better = scale * along > best_score
        best = torch.where(better, scale, best)
        best_score = torch.where(better, scale * along, best_score)
    return best


def nearest(weight: Tensor, scales: Tensor, grid: Grid) -> Tensor:
    ratios = weight.unflatten(1, (-1, grid.group)) / scales[..., None]
    return grid.round(ratios).flatten(1).to(torch.int8)


def _trust(moments: Tensor, count: int) -> float:
    """How much of the correlations to believe: few inputs show many by chance."""
    width, size = len(moments), moments.diagonal().clamp(min=1e-30).rsqrt()
    found = float(
        (moments * size).mul_(size[:, None]).fill_diagonal_(0).square_().sum()
    )
    by_chance = width * (width - 1) / count
    beyond_chance = max(0.0, 1 - by_chance / max(found, 1e-30))
    return beyond_chance * count / (count + max(2, _PRIOR * width))


class Feedback:
    """GPTQ: each column's rounding error is made up for in the columns still to come.

    `moments` is the sum of x x^T over `count` inputs x of the layer.
    """

    def __init__(self, moments: Tensor, count: int) -> None:
        power = moments.diagonal()
        unit = power.mean().clamp(min=1e-30)
        # As though two inputs with equal power in every column had been seen too.
        self.importance = (count * power / unit + 2) / (count + 2) + _DAMPING
        self.order = self.importance.argsort(descending=True)
        backward = self.order.flip(0)
        hessian = moments[backward][:, backward] * (_trust(moments, count) / unit)
        hessian.diagonal().copy_(self.importance[backward])
        factor = torch.linalg.cholesky(hessian)
        # [j, i]: the share of column i's error that column j takes on.
        self.shares = (factor / factor.diagonal()).flip(0, 1).T.contiguous()

    def round(self, weight: Tensor, scales: Tensor, grid: Grid) -> Tensor:
        errors = weight.T[self.order]
        targets, scales = errors.clone(), scales.T.contiguous()
        groups = (self.order // grid.group).tolist()

        def solve(start: int, end: int) -> None:
            if end - start == 1:
                scale = scales[groups[start]]
                values = grid.round(targets[start].div_(scale))
                errors[start].addcmul_(values, scale, value=-1)
                return
            middle = (start + end) // 2
            solve(start, middle)
            shares = self.shares[middle:end, start:middle]
            targets[middle:end].addmm_(shares, errors[start:middle])
            solve(middle, end)

        solve(0, len(groups))
        return targets.to(torch.int8)[self.order.argsort()].T.contiguous()
