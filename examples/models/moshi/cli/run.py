# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `run` verb: audio or text through a bundle, with text on stdout as it comes."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from ..common import subtitles
from ..common.audio import create_wav, open_audio
from ..common.bundle import read_manifest
from ..common.errors import MoshiError
from ..common.files import check_distinct, explained, stdin_lines, whole_file
from ..common.results import Output, Stats
from ..runtime.session import Session
from .console import say
from .mic import require_devices, run_mic
from .progress import with_progress

_END_OF_TURN = 0.5


def run_file(
    bundle: str | Path,
    input_path: str | Path | None = None,
    output_path: str | Path | None = None,
    json_path: str | Path | None = None,
    *,
    srt_path: str | Path | None = None,
    vtt_path: str | Path | None = None,
    turns: Sequence[str] = (),
    voices: Sequence[str | Path] = (),
    prompt: str | None = None,
    vad: bool = False,
    mic: bool = False,
    **options: Any,
) -> None:
    """`turns` are the texts to speak, with "-" for stdin. `options` are Session's."""
    records = {"--json": json_path, "--srt": srt_path, "--vtt": vtt_path}
    outputs = {"--output": output_path, **records}
    for flag, path in [("--input", input_path), *(("--voice", v) for v in voices)]:
        check_distinct({flag: path, **outputs})
    to_stdout = [flag for flag, path in records.items() if path == "-"]
    if len(to_stdout) > 1:
        raise MoshiError(f"{' and '.join(to_stdout)} cannot all be stdout")
    if mic and input_path:
        raise MoshiError("give --mic or --input, not both")
    manifest = read_manifest(bundle)
    sample_rate = manifest.get("sample_rate")
    if type(sample_rate) is not int or sample_rate < 1:
        raise MoshiError(
            f"{bundle} has no sample_rate in its manifest; export it again"
        )
    _check_request(
        bundle, manifest, mic or bool(input_path), bool(turns), bool(output_path), vad
    )
    if mic:
        require_devices(playback=manifest.get("task") != "transcription")
    faults: list[str] = []

    with ExitStack() as stack:
        # Files first, so that a wrong path does not wait for the model to load.
        audio = (
            stack.enter_context(open_audio(input_path, sample_rate))
            if input_path
            else None
        )
        files = {
            flag: stack.enter_context(whole_file(path))
            for flag, path in records.items()
            if path
        }
        write = (
            stack.enter_context(create_wav(output_path, sample_rate))
            if output_path
            else None
        )
        session = stack.enter_context(Session(bundle, **options))
        if voices:
            session.set_voice(*voices)
        if prompt is not None:
            session.set_prompt(prompt)
        blocks = stack.enter_context(with_progress(audio)) if audio else None

        parts = []
        stream = (
            stack.enter_context(closing(run_mic(session, faults.append)))
            if mic
            else session.stream(blocks or _pieces(session, turns))
        )
        for output in _printed(stream, vad, sys.stderr if to_stdout else sys.stdout):
            if write:
                write(output.audio)
            if json_path or (files and output.words):
                parts.append(replace(output, audio=Output().audio))
        stats, whole = session.stats(), Output.join(parts)
        for flag, file in files.items():
            file.write(_record(flag, whole, stats, mic).encode())
    say(summary(stats))
    if faults:  # only now, so that what was recorded is kept
        raise MoshiError(faults[0])


def _check_request(
    bundle: str | Path,
    manifest: dict[str, Any],
    audio: bool,
    text: bool,
    speech: bool,
    vad: bool,
) -> None:
    """The runner refuses these too, but only after loading, and without the flags' names."""
    task = manifest.get("task")
    if text and task != "synthesis":
        raise MoshiError(
            f"{bundle} is a {task} bundle, which takes --input; for --text, export "
            "kyutai/tts-1.6b-en_fr or kyutai/tts-0.75b-en-public"
        )
    if audio and task == "synthesis":
        raise MoshiError(
            f"{bundle} is a synthesis bundle, which takes --text; for --input, export an STT model, Hibiki or Moshi"
        )
    if not audio and not text:
        raise MoshiError(
            f"{bundle} needs {'--text' if task == 'synthesis' else '--input'}"
        )
    if speech and task == "transcription":
        raise MoshiError(
            f"{bundle} gives text alone, so leave out --output; for speech, export Hibiki, Moshi or a TTS model"
        )
    if vad and not manifest.get("turn_classes"):
        raise MoshiError(
            f"--vad needs the end-of-turn heads, which {bundle} lacks; export kyutai/stt-1b-en_fr-candle"
        )


def _pieces(session: Session, turns: Sequence[str]) -> Iterator[str]:
    for index, turn in enumerate(turns):
        if index:
            session.next_speaker()
        if turn == "-":
            yield from stdin_lines()
        else:
            yield turn


def _printed(outputs: Iterable[Output], vad: bool, file: TextIO) -> Iterator[Output]:
    in_turn = False
    for output in outputs:
        in_turn |= bool(output.text)
        ended = vad and in_turn and any(p > _END_OF_TURN for p in output.end_of_turn)
        in_turn &= not ended
        with explained("write stdout"):
            print(output.text, end="\n" * ended, flush=True, file=file)
        yield output
    print(file=file)


def _record(flag: str, whole: Output, stats: Stats, live: bool) -> str:
    if flag == "--json":
        record = whole.to_json()
        if live:  # which keeps no tokens
            record = {key: record[key] for key in ("text", "words")}
        return json.dumps(record | {"tail_capped": stats.tail_capped}) + "\n"
    return (subtitles.srt if flag == "--srt" else subtitles.webvtt)(whole.words)


def summary(stats: Stats) -> str:
    if not stats.frames:
        return "The input is empty."
    means = dict(stats.mean_ms)
    total = means.pop("total")
    stages = ", ".join(f"{stage} {ms:.1f}" for stage, ms in means.items())
    capped = (
        "The model had not finished when --max-tail ended it.\n" * stats.tail_capped
    )
    return (
        f"{capped}{stats.frames} frames, {total:.1f} ms each ({stages}), "
        f"worst {stats.worst_frame_ms:.1f} ms"
    )
