# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `export` command."""

from typing import Any

from ..pipeline.job import make_job
from ..pipeline.steps import run_job
from .console import say


def main(**options: Any) -> None:
    run_job(make_job(options), say)
