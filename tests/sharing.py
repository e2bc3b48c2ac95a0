# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Lowering is slow, so models with the same codec share its programs."""

import shutil
from unittest.mock import patch

from examples.models.moshi import export
from examples.models.moshi.common.bundle import read_manifest
from examples.models.moshi.pipeline import workers

CODEC = ("encoder", "decoder")


def export_sharing(donor, names, model, bundle, **options):
    """An export that copies the programs in `names` from the bundle `donor`."""
    shared = {p["name"]: p for p in read_manifest(donor)["programs"]}
    write_programs = workers.write_programs

    def write(folder, checkpoint, specs, *rest):
        own = [spec for spec in specs if spec.name not in names]
        entries = {e["name"]: e for e in write_programs(folder, checkpoint, own, *rest)}
        for spec in specs:
            if spec.name in names:
                entries[spec.name] = shared[spec.name]
                shutil.copy(donor / shared[spec.name]["file"], folder)
        return [entries[spec.name] for spec in specs]

    with patch.object(workers, "write_programs", write):
        return export(model, bundle, **options)
