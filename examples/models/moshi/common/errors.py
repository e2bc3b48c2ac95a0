# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The one exception that this package raises on purpose."""


class MoshiError(Exception):
    """A failure that the user can cure. Its message names the cause."""
