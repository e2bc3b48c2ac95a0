# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Errors, files, audio and the bundle: what every other layer uses."""

VERSION = "0.1.0"  # a test compares it with the package's and the runner's
