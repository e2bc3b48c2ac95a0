# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Checkpoint in, bundle out: load, quantize and lower each program.

python -m examples.models.moshi.export_moshi --model SOURCE --output-dir BUNDLE
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from .bundle import staged_bundle
from .config import MAX_CONTEXT
from .errors import MoshiError
from .plan import plan_programs
from .presets import choose_quantization

BACKENDS = ("xnnpack",)


def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    backend: str = "xnnpack",
    quantize: str = "int4",
    context: int | None = None,
    revision: str | None = None,
    guidance: bool = False,
    lora: str | Path | None = None,
    codec_only: bool = False,
    codebooks: int | None = None,
    qlinear: str | None = None,
    qlinear_group_size: int | None = None,
    qembedding: str | None = None,
    qlinear_codec: str | None = None,
    kv_cache: str | None = None,
    jobs: int | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Path:
    """Exports `model` (a hub id, a folder or "demo"), and returns the bundle's path.

    The arguments are the flags of the `export` verb. `progress` gets a line a step.
    """
    quantization = choose_quantization(
        quantize, qlinear, qlinear_group_size, qembedding, qlinear_codec, kv_cache
    )
    if backend not in BACKENDS:
        raise MoshiError(f"--backend must be {' or '.join(BACKENDS)}, not {backend}")
    if context is not None and not 1 <= context <= MAX_CONTEXT:
        raise MoshiError(
            f"--context must be from 1 to {MAX_CONTEXT} frames, not {context}"
        )
    if jobs is not None and jobs < 1:
        raise MoshiError(f"--jobs must be 1 or more, not {jobs}")

    started = time.monotonic()
    with staged_bundle(output_dir) as folder:
        progress(f"Reading {model}")
        # These import PyTorch, which can wait until the arguments are known to be good.
        from .checkpoint import Checkpoint, open_model
        from .manifest import write_attribution, write_manifest
        from .workers import default_jobs, write_programs

        checkpoint = open_model(
            model, revision, lora=lora, codec_only=codec_only, codebooks=codebooks
        )
        lm = None
        if isinstance(checkpoint, Checkpoint):
            trained = checkpoint.config.lm.temporal.context
            if context and context > trained:
                progress(
                    f"Note: the model was trained with a window of {trained} frames"
                )
            checkpoint = checkpoint.with_context(context or trained)
            checkpoint = checkpoint.with_guidance() if guidance else checkpoint
            lm = checkpoint.config.lm
        elif context or guidance or lora:
            raise MoshiError(
                "--context, --guidance and --lora do not apply to the codec alone"
            )
        write_attribution(folder, checkpoint.source, quantization)
        specs = plan_programs(checkpoint, lm)
        programs = write_programs(
            folder, checkpoint, specs, quantization, jobs or default_jobs(), progress
        )
        write_manifest(folder, checkpoint, backend, quantization, specs, programs)
        size = sum(path.stat().st_size for path in folder.iterdir())
    progress(
        f"Wrote {output_dir}: {size / 1e6:,.1f} MB in {time.monotonic() - started:.0f} s"
    )
    return Path(output_dir)


if __name__ == "__main__":
    from .cli import main

    sys.exit(main(["export", *sys.argv[1:]]))
