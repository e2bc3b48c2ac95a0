# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Lowers programs in worker processes.

Lowering is single-threaded Python, and the programs are independent. Workers also keep
the export libraries' noise, log settings and memory out of the caller's process.
"""

import gc
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import loky
from tqdm import tqdm

from ..backends.target import Target
from ..checkpoint.reader import Codec
from ..common.errors import MoshiError, keyword
from ..programs.plan import ProgramSpec
from .job import Job

_MAX_DEFAULT_JOBS = 4
_MEMORY_PER_JOB = 7e9  # what a worker needs at most, and room for everything else


def default_jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fitting = max(1, int(memory / _MEMORY_PER_JOB))
    return min(loky.cpu_count(), fitting, _MAX_DEFAULT_JOBS)


def write_programs(
    job: Job,
    checkpoint: Codec,
    specs: Sequence[ProgramSpec],
    folder: Path,
    progress: Callable[[str], None],
    trace: Path | None = None,
) -> list[dict[str, Any]]:
    """Writes each .pte file. Returns their manifest entries, in the order of `specs`."""
    jobs, target = min(job.jobs or default_jobs(), len(specs)), job.target
    progress(f"Quantizing and lowering {len(specs)} programs, {jobs} at a time")
    entries = {}
    with pool(jobs, target) as executor:
        # The many short depth steps go last, so that the workers finish together.
        queue = sorted(specs, key=lambda spec: spec.component.startswith("depth"))
        futures = [
            executor.submit(_write, job, checkpoint, s, folder, trace) for s in queue
        ]
        for future in as_completed(futures):
            entry = future.result()
            entries[entry["name"]] = entry
            progress(
                f"[{len(entries)}/{len(specs)}] {entry['name']}, {entry['bytes'] / 1e6:,.1f} MB"
                + (f": {_delegation(entry)}" if target.accelerate else "")
            )
            for note in entry["notes"]:
                progress(f"  {note}")
    return [entries[spec.name] for spec in specs]


def check_sdk(target: Target) -> None:
    if target.record.sdk:
        with pool(1, target) as worker:
            worker.submit(_check_sdk, target).result()


def _check_sdk(target: Target) -> None:
    target.record.transforms().check(target)


def _delegation(entry: dict[str, Any]) -> str:
    inside, outside = entry["delegated_operators"], entry["other_operators"]
    calls = entry["delegate_calls"]
    left = ", ".join(f"{n} {name.split('::')[-1]}" for name, n in outside.items())
    return (
        f"{inside} of {inside + sum(outside.values())} operators on {entry['backend']}, "
        f"in {calls} partition{'s' * (calls != 1)}{left and f'; left: {left}'}"
    )


@contextmanager
def pool(jobs: int, target: Target, **variables: str) -> Iterator[Executor]:
    environment = {
        "OMP_NUM_THREADS": str(max(1, loky.cpu_count() // jobs)),
        # PyTorch and ExecuTorch keep every program's weights in their caches, so a
        # worker that has grown by this much is replaced. It needs psutil.
        "LOKY_MAX_MEMORY_LEAK_SIZE": "1e9",
        **(target.record.sdk() if target.record.sdk else {}),
        **variables,
    }
    warnings.filterwarnings(
        "ignore", "A worker was restarted|A worker stopped", module="loky"
    )
    executor = loky.ProcessPoolExecutor(
        jobs, initializer=_start, initargs=(os.getpid(),), env=environment
    )
    try:
        yield executor
    except BrokenProcessPool as error:
        raise MoshiError(
            "an export worker died, most likely for lack of memory; "
            f"try {keyword('jobs')} 1"
        ) from error
    finally:
        executor.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _start(parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    verbose = os.environ.get("EXECUTORCH_MOSHI_VERBOSE")
    sink = os.dup(2) if verbose else os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    # tqdm's own lock is a semaphore, which is reported as a leak when we are killed.
    tqdm.set_lock(threading.RLock())
    # Lowering makes millions of small objects, and little of it is garbage.
    gc.set_threshold(200_000, 20, 20)


def _write(
    job: Job, checkpoint: Codec, spec: ProgramSpec, folder: Path, trace: Path | None
) -> dict[str, Any]:
    try:
        from .lowering import write_program

        return write_program(job, checkpoint, spec, folder, trace)
    except (MoshiError, OSError, MemoryError):
        raise
    except Exception as error:
        if os.environ.get("EXECUTORCH_MOSHI_VERBOSE"):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise MoshiError(
            f"cannot lower {spec.name} ({type(error).__name__}: {reason}); "
            "EXECUTORCH_MOSHI_VERBOSE=1 shows the details"
        ) from None
    finally:
        gc.collect()  # graphs are cyclic, and they hold the weights
