# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The command line: the only layer that knows flags, prints or exits."""

from .parser import main

__all__ = ["main"]
