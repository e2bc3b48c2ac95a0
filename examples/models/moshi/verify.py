# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Holds a bundle, in the C++ runner, against Kyutai's code on the same checkpoint.

Each stage gets the reference's inputs, and the language model is made to pick the
reference's tokens, so that one difference does not spoil what follows it.
"""

import gc
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .audio import load_audio
from .bundle import read_manifest
from .checkpoint import Checkpoint, open_checkpoint
from .errors import MoshiError
from .info import bundle_info
from .reference import Trace, require_reference, trace_reference
from .session import Session
from .source import EMBEDDED
from .tensors import lm_shapes

MAX_SECONDS = 300  # every step's logits are kept


@dataclass(frozen=True)
class Thresholds:
    """docs/fidelity.md explains them. Each applies to every codebook or stream."""

    min_code_agreement: float
    min_top1: float
    max_kl: float  # nats, the mean over steps
    min_snr_db: float


# By the coarsest numbers in the language model, and in the decoder.
_LANGUAGE_MODEL = {"none": (0.97, 1e-4), "int8": (0.70, 0.05), "int4": (0.40, 0.30)}
_DECODER = {"none": 60.0, "8da8w": 18.0, "8da4w": 6.0}


def verify(
    bundle: str | Path,
    model: str | Path,
    *,
    input_path: str | Path | None = None,
    revision: str | None = None,
    reference_dtype: str | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> dict[str, Any]:
    """Returns the report that `verify --json` writes. Its `passed` is the verdict."""
    info = bundle_info(bundle)
    require_reference()
    pcm = load_audio(input_path or EMBEDDED / "clip.wav", info["sample_rate"])
    if not 0.5 <= len(pcm) / info["sample_rate"] <= MAX_SECONDS:
        raise MoshiError(f"--input must last from 0.5 to {MAX_SECONDS} seconds")
    checkpoint = open_checkpoint(model, revision)
    _check_same_sizes(bundle, checkpoint)
    dtype = reference_dtype or _dtype_that_fits(checkpoint)
    if dtype not in ("float32", "bfloat16"):
        raise MoshiError(f"--reference-dtype must be float32 or bfloat16, not {dtype}")

    progress(f"Running Kyutai's code in {dtype}")
    trace = trace_reference(checkpoint, pcm, dtype)
    gc.collect()  # the reference model goes before ours is loaded
    progress("Running the bundle")
    with Session(bundle) as session:
        measured = _measure(session, trace)

    limits = _thresholds(info["quantization"], dtype)
    faults = _faults(measured, limits)
    return {
        "passed": not faults,
        "faults": faults,
        **measured,
        "thresholds": asdict(limits),
        "preset": info["quantization"]["preset"],
        "reference_dtype": dtype,
        "steps": len(trace.steps),
        "context": info["context"],
        "reference_context": checkpoint.config.lm.temporal.context,
    }


def _check_same_sizes(bundle: str | Path, checkpoint: Checkpoint) -> None:
    manifest, lm = read_manifest(bundle), checkpoint.config.lm
    for key, theirs in (
        ("input_codebooks", lm.input_codebooks),
        ("output_codebooks", lm.dep_q),
        ("card", lm.card),
        ("text_card", lm.text_card),
        ("frame_size", checkpoint.mimi_config.frame_size),
    ):
        if manifest.get(key) != theirs:
            raise MoshiError(
                f"{bundle} was not exported from {checkpoint.source}: its {key} is "
                f"{manifest.get(key)}, not {theirs}; it names {manifest['model']}"
            )


def _dtype_that_fits(checkpoint: Checkpoint) -> str:
    parameters = sum(map(math.prod, lm_shapes(checkpoint.config.lm).values()))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Kyutai's loader holds the file and its float copy at once.
    return "float32" if 6 * parameters < 0.75 * memory else "bfloat16"


def _thresholds(quantization: dict[str, Any], reference_dtype: str) -> Thresholds:
    used = {quantization[key] for key in ("qlinear", "qembedding", "kv_cache")}
    exact = used == {"none", "fp32"} and reference_dtype == "float32"
    level = "int4" if used & {"8da4w", "4w"} else "none" if exact else "int8"
    return Thresholds(
        0.95, *_LANGUAGE_MODEL[level], _DECODER[quantization["qlinear_codec"]]
    )


def _measure(session: Session, trace: Trace) -> dict[str, Any]:
    same_codes = [
        np.equal(session.encode(frame), codes) for frame, codes in trace.encoded
    ]
    scores = []
    for step in trace.steps:
        text, audio = session.score(step.input_codes, step.chosen)
        scores.append(
            [_compare(*pair) for pair in zip(step.logits, [text, *audio], strict=True)]
        )
    streams = [{"top1": top1, "kl": kl} for top1, kl in np.mean(scores, 0).tolist()]
    signal = noise = 1e-30
    for codes, pcm in trace.decoded:
        signal += float(np.square(pcm).sum())
        noise += float(
            np.square(np.nan_to_num(pcm - session.decode(codes), nan=1.0)).sum()
        )
    return {
        "code_agreement": np.mean(same_codes, 0).tolist(),
        "text": streams[0],
        "audio": streams[1:],
        "decoder_snr_db": 10 * math.log10(signal / noise),
    }


def _compare(theirs: np.ndarray, ours: np.ndarray) -> tuple[float, float]:
    """Whether the best token is the same, and KL(theirs || ours)."""
    p, q = (
        torch.from_numpy(x).nan_to_num().double().log_softmax(0) for x in (theirs, ours)
    )
    return float(p.argmax() == q.argmax()), max(0.0, float((p.exp() * (p - q)).sum()))


def _stream_passes(stream: dict[str, float], limits: Thresholds) -> bool:
    return stream["top1"] >= limits.min_top1 and stream["kl"] <= limits.max_kl


def _faults(measured: dict[str, Any], limits: Thresholds) -> list[str]:
    faults = []
    if min(measured["code_agreement"]) < limits.min_code_agreement:
        faults.append("encoder")
    # The depth transformer reads the temporal one, so it is to blame only on its own.
    if not _stream_passes(measured["text"], limits):
        faults.append("temporal")
    elif not all(_stream_passes(stream, limits) for stream in measured["audio"]):
        faults.append("depth")
    if measured["decoder_snr_db"] < limits.min_snr_db:
        faults.append("decoder")
    return faults


def format_report(report: dict[str, Any]) -> str:
    limits = Thresholds(**report["thresholds"])
    lines = [f"{'Stage':<10}{'Stream':<13}{'Measured':<30}Threshold"]

    def row(stage: str, stream: str, value: str, limit: str, passed: bool) -> None:
        lines.append(
            f"{stage:<10}{stream:<13}{value:<30}{limit:<28}{'ok' if passed else 'FAIL'}"
        )

    least = limits.min_code_agreement
    for i, share in enumerate(report["code_agreement"]):
        row(
            "encoder",
            f"codebook {i}",
            f"{share:.1%} of codes",
            f">= {least:.0%}",
            share >= least,
        )
    for i, stream in enumerate([report["text"], *report["audio"]]):
        row(
            "depth" if i else "temporal",
            f"codebook {i - 1}" if i else "text",
            f"top-1 {stream['top1']:.1%}, KL {stream['kl']:.2g}",
            f">= {limits.min_top1:.0%}, <= {limits.max_kl:g}",
            _stream_passes(stream, limits),
        )
    snr = report["decoder_snr_db"]
    row(
        "decoder",
        "audio",
        f"SNR {snr:.1f} dB",
        f">= {limits.min_snr_db:g} dB",
        snr >= limits.min_snr_db,
    )

    lines += [
        "",
        f"{report['steps']} steps against Kyutai's code in {report['reference_dtype']}.",
    ]
    window, theirs = report["context"], report["reference_context"]
    if window != theirs:
        lines.append(
            f"The bundle's window is {window} frames, and the checkpoint's is {theirs}."
        )
    if report["steps"] <= min(window, theirs):
        lines.append(
            f"The window of {window} frames never filled; a longer --input tests that."
        )
    lines.append(
        "Passed." if report["passed"] else f"Failed at: {', '.join(report['faults'])}."
    )
    return "\n".join(lines)
