# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Builds the runner as users get it, with warnings as errors.

The tests do so at -O1, and some warnings appear only with full optimisation.
"""

from pathlib import Path

from executorch_moshi.runtime import native

native.build_project(
    native.SOURCE, Path("build/release").resolve(), ["-DMOSHI_WERROR=ON"]
)
