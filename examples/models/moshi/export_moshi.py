# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Checkpoint in, bundle out: load, quantize and lower each program.

python -m examples.models.moshi.export_moshi --model SOURCE --output-dir BUNDLE
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .backends.qnn_sdk import check_sdk, sdk_environment
from .backends.target import choose_target
from .common.bundle import staged_bundle
from .common.errors import MoshiError
from .modules.config import MAX_CONTEXT
from .pipeline.calibration import Sample, write_calibrated
from .programs.plan import plan_programs
from .programs.schemes import choose_quantization

_MAX_COREML_STATE = 2**15 - 1  # Core ML indexes its state with 16 bits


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
    accelerate: str | Sequence[str] | None = None,
    attention: str | None = None,
    compute_units: str | None = None,
    soc: str | None = None,
    shards: int | None = None,
    calibration_audio: str | Path | Sequence[str | Path] | None = None,
    calibration_text: str | None = None,
    calibration_voice: str | Path | None = None,
    jobs: int | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Path:
    """Exports `model` (a hub id, a folder or "demo"), and returns the bundle's path.

    The arguments are the flags of the `export` verb. `progress` gets a line a step.
    """
    quantization = choose_quantization(
        quantize, qlinear, qlinear_group_size, qembedding, qlinear_codec, kv_cache
    )
    target = choose_target(
        backend, quantization, accelerate, attention, compute_units, soc
    )
    if target.attention_of("temporal") != "kernel":
        if kv_cache:
            raise MoshiError("--kv-cache applies only to the CPU's attention kernel")
        quantization = replace(quantization, kv_cache=target.cache_type("temporal"))
    if backend == "coreml" and (context or 0) > _MAX_COREML_STATE:
        raise MoshiError(f"--context must be at most {_MAX_COREML_STATE} for Core ML")
    if context is not None and not 1 <= context <= MAX_CONTEXT:
        raise MoshiError(
            f"--context must be from 1 to {MAX_CONTEXT} frames, not {context}"
        )
    for flag, count in (("--jobs", jobs), ("--shards", shards)):
        if count is not None and count < 1:
            raise MoshiError(f"{flag} must be 1 or more, not {count}")
    if backend == "qnn":
        sdk_environment()
    if isinstance(calibration_audio, (str, Path)):
        calibration_audio = [calibration_audio]
    sample = Sample(calibration_audio or (), calibration_text, calibration_voice)
    sample.check(target)

    started = time.monotonic()
    with staged_bundle(output_dir) as folder:
        progress(f"Reading {model}")
        # These import PyTorch, which can wait until the arguments are known to be good.
        from .checkpoint.reader import Checkpoint, open_model
        from .pipeline.manifest import write_attribution, write_manifest
        from .pipeline.workers import call_in_worker, default_jobs, write_programs

        if backend == "qnn":
            call_in_worker(target, check_sdk, target)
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
        elif context or guidance or lora or shards:
            raise MoshiError(
                "--context, --guidance, --lora and --shards do not apply to the codec alone"
            )
        write_attribution(folder, checkpoint.source, quantization)
        specs = plan_programs(checkpoint, lm, "depth" in target.accelerate, shards)
        if not any(target.backend_of(spec.component) == backend for spec in specs):
            raise MoshiError(
                f"this model has no {' or '.join(target.accelerate)} for {backend}; "
                "name a part that it has with --accelerate"
            )
        work = (
            folder,
            checkpoint,
            specs,
            quantization,
            target,
            jobs or default_jobs(),
            progress,
        )
        if any(target.calibrates(spec.component) for spec in specs):
            programs = write_calibrated(*work, sample)
        else:
            programs = write_programs(*work)
        write_manifest(folder, checkpoint, target, quantization, specs, programs)
        size = sum(path.stat().st_size for path in folder.iterdir())
    progress(
        f"Wrote {output_dir}: {size / 1e6:,.1f} MB in {time.monotonic() - started:.0f} s"
    )
    return Path(output_dir)


if __name__ == "__main__":
    from .cli.parser import main

    sys.exit(main(["export", *sys.argv[1:]]))
