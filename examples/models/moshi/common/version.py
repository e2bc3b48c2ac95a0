# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""This release. A test holds it equal to the package's and the runner's."""

VERSION = "0.1.0"
