# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `info` verb."""

from typing import Any

from ..common.info import bundle_info
from .console import reporter


def main(bundle: str, context: int | None, json_path: str | None) -> None:
    with reporter(json_path) as report:
        info = bundle_info(bundle, context)
        report(format_info(info), info)


def _placement(info: dict[str, Any]) -> str:
    target = info["target"] or {}
    if not target.get("accelerate"):
        return info["backend"]
    return (
        f"{info['backend']} ({target['soc'] or target['compute_units']}, "
        f"{target['weights']}) for {', '.join(target['accelerate'])}"
    )


def format_info(info: dict[str, Any]) -> str:
    def megabytes(count: int) -> str:
        return f"{count / 1e6:,.1f} MB"

    settings = dict(info["quantization"])
    preset = settings.pop("preset")
    seconds = info["context"] * info["frame_size"] / info["sample_rate"]
    parts = ", ".join(f"{name} {megabytes(n)}" for name, n in info["memory"].items())
    lines = [
        f"Model         {info['model']} ({info['task']})",
        f"Back end      {_placement(info)}, bundle format {info['format_version']}",
        f"Quantization  {preset}: "
        + ", ".join(f"{k} {v}" for k, v in settings.items()),
        f"Audio         {info['sample_rate']} Hz, {info['frame_size']} samples a frame, "
        f"{info['input_codebooks']} codebooks in and {info['output_codebooks']} out",
        f"Context       {info['context']} frames ({seconds:g} s)",
        f"On disk       {megabytes(info['bundle_bytes'])}",
        f"Memory        {megabytes(info['memory_bytes'])}: {parts}",
        "",
        f"{'Program':<20}{'Size':>11}  Back end  Delegate calls  Other operators",
    ]
    for program in info["programs"]:
        others = ", ".join(
            f"{count} {name.split('::')[-1]}"
            for name, count in program["other_operators"].items()
        )
        lines.append(
            f"{program['name']:<20}{megabytes(program['bytes']):>11}"
            f"  {program['backend']:<8}{program['delegate_calls']:>16}  {others}"
        )
        lines += [f"  {note}" for note in program["notes"]]
    return "\n".join(lines)
