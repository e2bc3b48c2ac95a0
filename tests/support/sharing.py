# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Lowering is slow, so each distinct program is lowered once and kept in build/programs.

A program is filed under all that it is made from: weights, config, options, our source
and the libraries. The test processes, the CI jobs and later runs share the folder. An
accelerator's programs, and exports in a subprocess, go through the real workers.
"""

import gc
import hashlib
import importlib.metadata
import json
import shutil
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from filelock import FileLock, Timeout

from examples.models.moshi.backends.target import CPU
from examples.models.moshi.checkpoint.reader import open_model
from examples.models.moshi.pipeline import workers
from examples.models.moshi.programs.plan import plan_programs
from examples.models.moshi.runtime.bundle import read_manifest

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


def _slot(job, checkpoint, spec):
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
        scheme = how.qembedding if spec.component.endswith("embedding") else how
    on_cpu = job.target.backend_of(spec.component) is CPU.record
    return _store() / _digest(spec, model, scheme, CPU if on_cpu else job.target)


def _is_kept(spec, trace):
    """A calibrated program is not. Only the language model's linear layers can be."""
    return not trace or spec.component.endswith(("encoder", "decoder", "embedding"))


def _lowered(job, checkpoint, spec, wait=True):
    from examples.models.moshi.pipeline.lowering import write_program

    slot = _slot(job, checkpoint, spec)
    with FileLock(f"{slot}.lock", timeout=-1 if wait else 0):
        if not (slot / "entry.json").exists():
            slot.mkdir(exist_ok=True)
            _file(slot, write_program(job, checkpoint, spec, slot))
    return slot


def _file(slot, entry):
    (slot / "partial").write_text(json.dumps(entry))
    (slot / "partial").rename(slot / "entry.json")


def write_shared(job, checkpoint, spec, folder, trace=None):
    """`write_program`, from the store."""
    if not _is_kept(spec, trace):
        from examples.models.moshi.pipeline.lowering import write_program

        return write_program(job, checkpoint, spec, folder, trace)
    slot = _lowered(job, checkpoint, spec)
    entry = json.loads((slot / "entry.json").read_text())
    shutil.copy(slot / entry["file"], folder)
    return entry


def donate(bundle, job):
    """Files the programs of a bundle that a subprocess exported."""
    checkpoint = open_model(job.model)
    specs = plan_programs(checkpoint, checkpoint.config.lm)
    for spec, entry in zip(specs, read_manifest(bundle)["programs"], strict=True):
        slot = _slot(job, checkpoint, spec)
        with FileLock(f"{slot}.lock"):
            if not (slot / "entry.json").exists():
                slot.mkdir(exist_ok=True)
                shutil.copy(bundle / entry["file"], slot)
                _file(slot, entry)


def share_programs(patch):
    """The CPU's programs are lowered in this process, which has imported it all already."""
    write_programs, pool = workers.write_programs, workers.pool

    @contextmanager
    def sharing_pool(jobs, target):
        def submit(write, job, checkpoint, spec, *rest):
            if target.accelerates(spec.component):
                return real.submit(write, job, checkpoint, spec, *rest)
            future = Future()
            future.set_result(write_shared(job, checkpoint, spec, *rest))
            return future

        with pool(jobs, target) if target.accelerate else nullcontext() as real:
            yield SimpleNamespace(submit=submit)

    def write(job, checkpoint, specs, folder, progress, trace=None):
        for spec in specs:  # first those that no other process is making
            if not job.target.accelerate and _is_kept(spec, trace):
                with suppress(Timeout):
                    _lowered(job, checkpoint, spec, wait=False)
        with patch.context() as inner:
            inner.setattr(workers, "pool", sharing_pool)
            return write_programs(job, checkpoint, specs, folder, progress, trace)

    gc.set_threshold(200_000, 20, 20)  # as in a worker
    patch.setattr(workers, "write_programs", write)
