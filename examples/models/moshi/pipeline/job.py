# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What one export is to do, checked as far as can be without reading the checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backends.target import CPU, Target, backends_where, choose_target
from ..common.errors import MoshiError, keyword
from ..common.limits import MAX_CONTEXT
from ..modules.config import Config
from ..programs.schemes import PRESETS, SCHEMES, Quantization, choose_quantization

_AUDIO, _TEXT, _VOICE = (
    keyword(f"calibration_{kind}") for kind in ("audio", "text", "voice")
)


@dataclass(frozen=True)
class Sample:
    audio: Sequence[str | Path] = ()
    text: str | None = None
    voice: str | Path | None = None

    @property
    def given(self) -> bool:
        return bool(self.audio or self.text or self.voice)

    def check(self, target: Target, quantization: Quantization) -> None:
        """What can be told before the checkpoint is read."""
        needed = target.calibrates("temporal") or target.calibrates("depth_set")
        if self.given and not needed and not SCHEMES[quantization.qlinear].grouped:
            raise MoshiError(
                f"{_AUDIO}, {_TEXT} and {_VOICE} apply only to weights of 4 or 6 bits, "
                f"or to a quantized transformer on {backends_where(lambda r: r.calibrated)}"
            )
        if needed and not (self.audio or self.text):
            raise MoshiError(
                f"{target.weights} needs {_AUDIO} (or {_TEXT} for TTS) like the input "
                f"to come; {keyword('quantize', 'none')} needs neither"
            )
        if self.audio:
            from ..common.audio.reading import load_audio

            for path in self.audio:
                if path == "-" or not load_audio(path).any():
                    raise MoshiError(f"{_AUDIO} {path} is no file of sound")
        if self.voice and not Path(self.voice).is_file():
            raise MoshiError(f"{_VOICE} {self.voice} is not a file")

    def check_model(self, config: Config) -> None:
        synthesis = config.task == "synthesis"
        wanted, other = (_TEXT, _AUDIO) if synthesis else (_AUDIO, _TEXT)
        if self.audio if synthesis else self.text:
            raise MoshiError(f"this model takes {wanted}, not {other}")
        if not (self.audio or (self.text or "").strip()):
            raise MoshiError(f"calibration needs {wanted}")
        if config.lm.voice and not self.voice:
            raise MoshiError(f"this model needs {_VOICE}")


@dataclass(frozen=True)
class Job:
    model: str | Path
    output_dir: str | Path
    quantization: Quantization = PRESETS["int4"]
    target: Target = CPU
    sample: Sample = Sample()
    revision: str | None = None
    lora: str | Path | None = None
    codec_only: bool = False
    codebooks: int | None = None
    context: int | None = None
    guidance: bool = False
    shards: int | None = None
    jobs: int | None = None


def _for_xnnpack(chosen: Quantization, options: Mapping[str, Any]) -> Quantization:
    """It has no fp16 weights, and one scale a row at 8 bits."""
    needs = f"needs {keyword('backend', 'cpu')}"
    if options["qlinear_codec"] == "fp16":
        raise MoshiError(f"{keyword('qlinear_codec', 'fp16')} {needs}")
    used = (SCHEMES[name] for name in (chosen.qlinear, chosen.qlinear_codec))
    if options["qlinear_group_size"] and not any(each.grouped for each in used):
        raise MoshiError(f"{keyword('qlinear_group_size')} at 8 bits {needs}")
    if chosen.qlinear_codec == "fp16":
        return replace(chosen, qlinear_codec="none")
    return chosen


def make_job(options: Mapping[str, Any]) -> Job:
    """`options` holds every argument of `export`, by name."""

    def some(names: str) -> dict[str, Any]:
        return {name: options[name] for name in names.split()}

    quantization = choose_quantization(options)
    target = choose_target(
        options["backend"],
        quantization,
        **some("accelerate attention compute_units soc"),
    )
    if options["qlinear_group_size"] is None and SCHEMES[quantization.qlinear].grouped:
        by_row = target.compute_units in target.record.by_row
        target = replace(target, row_scales=by_row)
    if any(target.backend_of(part) is not CPU.record for part in ("temporal", "depth")):
        head = quantization.qlinear
        if head != quantization.qlinear_head:
            head = target.record.head or head
        quantization = replace(quantization, qlinear_head=head)
        if SCHEMES[quantization.qlinear].bits == 6:
            raise MoshiError(f"6-bit weights need {keyword('backend', 'cpu')}")
    if target.backend == "xnnpack":
        quantization = _for_xnnpack(quantization, options)
    if target.attention_of("temporal") != "kernel":
        if options["kv_cache"]:
            raise MoshiError(
                f"{keyword('kv_cache')} applies only to the CPU's attention kernel"
            )
        quantization = replace(quantization, kv_cache=target.cache_type("temporal"))
    audio = options["calibration_audio"] or ()
    job = Job(
        quantization=quantization,
        target=target,
        sample=Sample(
            (audio,) if isinstance(audio, (str, Path)) else tuple(audio),
            options["calibration_text"],
            options["calibration_voice"],
        ),
        **some("model output_dir revision lora codec_only codebooks"),
        **some("context guidance shards jobs"),
    )
    in_state = target.attention == "state"
    most = target.record.max_state_context if in_state else MAX_CONTEXT
    if job.context is not None and not 1 <= job.context <= most:
        raise MoshiError(
            f"{keyword('context')} must be from 1 to {most} frames, not {job.context}"
        )
    for name, count in some("jobs shards").items():
        if count is not None and count < 1:
            raise MoshiError(f"{keyword(name)} must be 1 or more, not {count}")
    if target.record.sdk:
        target.record.sdk()
    job.sample.check(target, quantization)
    return job
