# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Progress that the command line redraws in place."""


class Bar(str):
    """A line of progress that takes the place of the one before, until it is full."""

    full: bool

    def __new__(cls, label: str, share: float) -> "Bar":
        line = super().__new__(
            cls, f"{label} [{'#' * int(30 * share):-<30}] {share:.0%}"
        )
        line.full = share >= 1
        return line
