# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `run` command: audio or text through a bundle, with text on stdout as it comes."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from ..common import subtitles
from ..common.audio.reading import Audio, open_audio
from ..common.audio.writing import KINDS, open_encoder
from ..common.errors import MoshiError
from ..common.files import explained, input_name, stdin_lines
from ..common.outputs import check_distinct
from ..common.results import Output, Stats
from ..runtime.bundle import read_manifest
from ..runtime.session import Session
from .console import describe, say
from .devices import require_mic, run_mic
from .jobs import RECORDS, Job, bundle_files, folder_jobs, named_outputs
from .progress import with_progress
from .signals import first_ctrl_c

_END_OF_TURN = 0.5
_CAPPED = "The model had not finished when --max-tail ended it.\n"


def run_file(
    bundle: str | Path,
    input_path: str | Path | Sequence[str | Path] | None = None,
    output_path: str | Path | None = None,
    json_path: str | Path | None = None,
    *,
    srt_path: str | Path | None = None,
    vtt_path: str | Path | None = None,
    output_dir: str | Path | None = None,
    formats: str | None = None,
    overwrite: bool = False,
    track: str | None = None,
    turns: Sequence[str] = (),
    voices: Sequence[str | Path] = (),
    prompt: str | None = None,
    vad: bool = False,
    mic: bool = False,
    **options: Any,
) -> None:
    """`turns` are the texts to speak, with "-" for stdin. `options` are Session's."""
    one = isinstance(input_path, (str, Path))
    inputs: list[Any] = [input_path] if one else list(input_path or ())  # type: ignore[arg-type]
    if mic and inputs:
        raise MoshiError("give --mic or --input, not both")
    manifest = read_manifest(bundle)
    named = named_outputs(output_path, json=json_path, srt=srt_path, vtt=vtt_path)
    if named and (output_dir or len(inputs) > 1):
        raise MoshiError(
            "--output, --json, --srt and --vtt are for one input; for several, give "
            "--output-dir and --formats"
        )
    if (output_dir and not inputs) or (formats and not output_dir):
        raise MoshiError("--formats needs --output-dir, and --output-dir needs --input")
    jobs = (
        folder_jobs(inputs, Path(output_dir), formats, manifest["task"], overwrite)
        if output_dir
        else [Job(path, named) for path in inputs or [None]]
    )
    read = [(f"the input {path}", path) for path in [*inputs, *{"-"} & {*turns}]]
    check_distinct(
        [*bundle_files(bundle, manifest, *voices), *read],
        [(f"the output {p}", p) for job in jobs for p in job.outputs.values()],
    )
    speech = any(kind in KINDS for kind in jobs[0].outputs)
    _check_request(bundle, manifest, mic or bool(inputs), bool(turns), speech, vad)
    if mic:
        require_mic(playback=manifest["task"] != "transcription")

    streaming = _Streaming(manifest["sample_rate"], track, turns, vad, mic)
    with ExitStack() as stack:

        def load() -> Session:
            session = stack.enter_context(Session(bundle, **options))
            if voices:
                session.set_voice(*voices)
            if prompt is not None:
                session.set_prompt(prompt)
            return session

        if len(jobs) == 1 and not output_dir:
            return streaming.run(jobs[0], load)
        session = load()
        if output_dir:
            with explained(f"write {output_dir}"):
                Path(output_dir).mkdir(parents=True, exist_ok=True)
        failed = sum(not _attempt(streaming, job, session) for job in jobs)
    if failed:
        raise MoshiError(f"{failed} of {len(jobs)} inputs failed")


def _attempt(streaming: "_Streaming", job: Job, session: Session) -> bool:
    say(input_name(job.input_path or ""))
    try:
        session.reset()
        streaming.run(job, lambda: session)
    except MoshiError as error:
        say(f"error: {describe(error)}")
        return False
    return True


@dataclass(frozen=True)
class _Streaming:
    """What is the same for every job."""

    sample_rate: int
    track: str | None
    turns: Sequence[str]
    vad: bool
    mic: bool

    def run(self, job: Job, load: Callable[[], Session]) -> None:
        faults: list[str] = []
        with ExitStack() as stack:
            # Files first, so that a wrong path does not wait for the model to load.
            audio = None
            if job.input_path:
                opened = open_audio(job.input_path, self.sample_rate, self.track)
                audio = stack.enter_context(opened)
            outputs = stack.enter_context(job.writing())
            files = {k: outputs.open(p) for k, p in job.outputs.items() if k in RECORDS}
            encoders = [
                open_encoder(outputs, path, self.sample_rate)
                for kind, path in job.outputs.items()
                if kind in KINDS
            ]
            session, parts = load(), []
            stdout_taken = "-" in job.outputs.values()
            for output in self._stream(stack, session, audio, stdout_taken, faults):
                for encoder in encoders:
                    encoder.write(output.audio)
                if "json" in files or (files and (output.words or output.text)):
                    parts.append(replace(output, audio=Output().audio))
            stats, whole = session.stats(), Output.join(parts)
            for kind, file in files.items():
                file.write(_record(kind, whole, stats, self.mic).encode())
        say(summary(stats))
        if faults:  # only now, so that what was recorded is kept
            raise MoshiError(faults[0])

    def _stream(
        self,
        stack: ExitStack,
        session: Session,
        audio: Audio | None,
        stdout_taken: bool,
        faults: list[str],
    ) -> Iterator[Output]:
        ended: list[int] = []
        stream: Iterator[Output]
        if self.mic:
            stream = stack.enter_context(closing(run_mic(session, faults.append)))
        elif audio:
            if audio.live:
                ended = stack.enter_context(first_ctrl_c(audio.end))
            made = audio.through(session.stream)
            stream = stack.enter_context(with_progress(audio, made))
        else:
            stream = session.stream(_pieces(session, self.turns))
        text = sys.stderr if stdout_taken else sys.stdout  # after a bar redirects them
        return _printed(stream, self.vad, text, lambda: self.mic or bool(ended))


def _check_request(
    bundle: str | Path,
    manifest: dict[str, Any],
    audio: bool,
    text: bool,
    speech: bool,
    vad: bool,
) -> None:
    """The runner refuses these too, but only after loading, and without the flags' names."""
    task = manifest["task"]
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
        flag = "--text" if task == "synthesis" else "--input"
        raise MoshiError(f"{bundle} needs {flag}")
    if speech and task == "transcription":
        raise MoshiError(
            f"{bundle} gives only text, so leave out --output; for speech, export Hibiki, Moshi or a TTS model"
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


def _printed(
    outputs: Iterable[Output], vad: bool, file: TextIO, recording: Callable[[], bool]
) -> Iterator[Output]:
    def show(text: str) -> None:
        with explained("write stdout"):
            try:
                print(text, end="", flush=True, file=file)
            except OSError:
                # Ctrl-C ends a pipe's reader too, which must not lose a recording.
                if not recording():
                    raise
                os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())

    in_turn = False
    for output in outputs:
        in_turn |= bool(output.text)
        ended = vad and in_turn and any(p > _END_OF_TURN for p in output.end_of_turn)
        in_turn &= not ended
        show(output.text + "\n" * ended)
        yield output
    show("\n")


def _record(kind: str, whole: Output, stats: Stats, live: bool) -> str:
    if kind == "txt":
        return whole.text + "\n"
    if kind == "json":
        record = whole.to_json()
        if live:  # which keeps no tokens
            record = {key: record[key] for key in ("text", "words")}
        return json.dumps(record | {"tail_capped": stats.tail_capped}) + "\n"
    return (subtitles.srt if kind == "srt" else subtitles.webvtt)(whole.words)


def summary(stats: Stats) -> str:
    if not stats.frames:
        return "The input is empty."
    means = dict(stats.mean_ms)
    total = means.pop("total")
    stages = ", ".join(f"{stage} {ms:.1f}" for stage, ms in means.items())
    capped = _CAPPED if stats.tail_capped else ""
    return (
        f"{capped}{stats.frames} frames, {total:.1f} ms each ({stages}), "
        f"worst {stats.worst_frame_ms:.1f} ms"
    )
