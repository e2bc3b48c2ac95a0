# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Lowers some of a bundle's programs again, which is far quicker than an export."""

import json
import shutil

from examples.models.moshi.checkpoint import open_model
from examples.models.moshi.lowering import write_program
from examples.models.moshi.plan import plan_programs
from examples.models.moshi.presets import PRESETS


def edit_manifest(bundle, copy, edit):
    shutil.copytree(bundle, copy)
    manifest = json.loads((copy / "manifest.json").read_text())
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


def with_temporal(bundle, source, copy, target):
    """A copy of a float bundle, with its temporal transformer lowered for `target`."""

    def lower(manifest):
        checkpoint = open_model(source)
        if manifest.get("guidance") and not manifest["guidance"]["distilled"]:
            checkpoint = checkpoint.with_guidance()
        specs = {s.name: s for s in plan_programs(checkpoint, checkpoint.config.lm)}
        for entry in manifest["programs"]:
            if entry["component"] == "temporal":
                spec = specs[entry["name"]]
                entry |= write_program(copy, checkpoint, spec, PRESETS["none"], target)

    return edit_manifest(bundle, copy, lower)
