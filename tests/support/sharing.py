# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Lowering is slow, so each distinct program is lowered once and kept in build/programs.

A program is filed under all that it is made from: weights, config, options, our source
and the libraries. The test processes, the lanes and later runs share the folder. Exports
in a subprocess, as by the `demo` verb, go through the real workers.
"""

import gc
import hashlib
import importlib.metadata
import json
import shutil
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from filelock import FileLock, Timeout

from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.common.bundle.manifest import read_manifest
from examples.models.moshi.pipeline import workers
from examples.models.moshi.programs.plan import plan_programs

ROOT = Path(__file__).parents[2]
_INPUTS = "backends/*.py checkpoint/*.py modules/*.py programs/*.py m*.py pipeline/lowering.py"


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _contents(path):
    return path and hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def _store():
    source = ROOT / "examples/models/moshi"
    files = sorted(path for pattern in _INPUTS.split() for path in source.glob(pattern))
    versions = [
        importlib.metadata.version(n) for n in ("executorch", "torch", "torchao")
    ]
    root = ROOT / "build" / "programs" / _digest(*versions)
    store = root / _digest(*map(_contents, [*files, Path(__file__)]))
    store.mkdir(parents=True, exist_ok=True)
    for stale in set(root.iterdir()) - {store}:
        shutil.rmtree(stale, ignore_errors=True)
    return store


def _place(job, checkpoint, spec):
    how = job.quantization
    if spec.component in ("encoder", "decoder"):
        count = (
            checkpoint.input_codebooks
            if spec.name == "encoder"
            else checkpoint.output_codebooks
        )
        model = [_contents(checkpoint.mimi_tensors.path), checkpoint.mimi_config, count]
        scheme = [how.linear_scheme(spec.component), how.qlinear_group_size]
    else:
        tensors = checkpoint.lm_tensors
        adapter = getattr(tensors, "adapter_path", None)
        model = [_contents(tensors.path), _contents(adapter), checkpoint.config]
        model.append(adapter and tensors.scaling)
        scheme = how.qembedding if spec.component == "embedding" else how
    return _store() / _digest(spec, model, scheme, job.target)


def _lowered(job, checkpoint, spec, wait=True):
    from examples.models.moshi.pipeline.lowering import write_program

    place = _place(job, checkpoint, spec)
    with FileLock(f"{place}.lock", timeout=-1 if wait else 0):
        if not (place / "entry.json").exists():
            place.mkdir(exist_ok=True)
            _file(place, write_program(job, checkpoint, spec, place))
    return place


def _file(place, entry):
    (place / "partial").write_text(json.dumps(entry))
    (place / "partial").rename(place / "entry.json")


def write_shared(job, checkpoint, spec, folder, trace=None):
    """`write_program`, from the store. A calibrated program is not kept."""
    if trace:
        from examples.models.moshi.pipeline.lowering import write_program

        return write_program(job, checkpoint, spec, folder, trace)
    place = _lowered(job, checkpoint, spec)
    entry = json.loads((place / "entry.json").read_text())
    shutil.copy(place / entry["file"], folder)
    return entry


def donate(bundle, job):
    """Files the programs of a bundle that a subprocess exported."""
    checkpoint = open_model(job.model)
    specs = plan_programs(checkpoint, checkpoint.config.lm)
    for spec, entry in zip(specs, read_manifest(bundle)["programs"], strict=True):
        place = _place(job, checkpoint, spec)
        with FileLock(f"{place}.lock"):
            if not (place / "entry.json").exists():
                place.mkdir(exist_ok=True)
                shutil.copy(bundle / entry["file"], place)
                _file(place, entry)


def _submit(_write, *arguments):
    future = Future()
    future.set_result(write_shared(*arguments))
    return future


def share_programs(patch):
    """Exports for the CPU lower in this process, which has imported it all already."""
    write_programs, pool = workers.write_programs, workers._pool

    def write(job, checkpoint, specs, *rest):
        if job.target.accelerate:
            return write_programs(job, checkpoint, specs, *rest)
        for spec in specs:  # first those that no other process is making
            with suppress(Timeout):
                _lowered(job, checkpoint, spec, wait=False)
        patch.setattr(
            workers, "_pool", lambda *_: nullcontext(SimpleNamespace(submit=_submit))
        )
        try:
            return write_programs(job, checkpoint, specs, *rest)
        finally:
            patch.setattr(workers, "_pool", pool)

    gc.set_threshold(200_000, 20, 20)  # as in a worker
    patch.setattr(workers, "write_programs", write)
