# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What tests and benchmarks share: Kyutai's shapes, seeded weights, speech and the oracle."""

import os

# Unset, it would have ExecuTorch try to download Qualcomm's SDK.
os.environ.setdefault("QNN_SDK_ROOT", "")
