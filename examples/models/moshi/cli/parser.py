# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The command line. Each verb imports what it needs, so that `run` starts at once."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

from ..backends.target import ATTENTIONS, BACKENDS, COMPUTE_UNITS, PARTS
from ..common.errors import MoshiError
from ..common.files import explained, whole_file
from ..export_moshi import export
from ..programs.schemes import CACHE_TYPES, EMBEDDING_SCHEMES, LINEAR_SCHEMES, PRESETS

_SOURCE_HELP = "a hub id such as kyutai/hibiki-1b-pytorch-bf16, a folder, or demo"
_TEXT_HELP = "to speak; - is stdin; each further --text changes the speaker"
_VOICE_HELP = "a file, or a name in kyutai/tts-voices; once for each speaker"
_MANY: dict[str, Any] = {"action": "append", "default": []}


def main(argv: Sequence[str] | None = None) -> int:
    # As an exception, so that unfinished outputs are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = vars(_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # like the runner's, in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        return options.pop("verb")(**options) or 0
    except MoshiError as error:
        _say(f"error: {error}")
    except MemoryError:
        _say("error: out of memory")
    except BrokenPipeError:
        pass  # the reader has had enough
    except OSError as error:
        _say(f"error: {error}")
    except KeyboardInterrupt:
        _say("error: interrupted")
        return 130
    try:
        sys.stdout.flush()
    except OSError:  # Python would complain again as it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _export(**options: Any) -> None:
    export(**options, progress=_say)


def _run(**options: Any) -> None:
    from .run import run_file

    run_file(**options)


def _encode(**options: Any) -> None:
    from .codes import encode_file

    encode_file(**options)


def _decode(**options: Any) -> None:
    from .codes import decode_file

    decode_file(**options)


def _info(bundle: str, context: int | None, json_path: str | None) -> None:
    from ..common.info import bundle_info, format_info

    with _reporter(json_path) as report:
        info = bundle_info(bundle, context)
        report(format_info(info), info)


def _demo(output_dir: str) -> None:
    from .demo import demo

    demo(output_dir, _say)


def _verify(json_path: str | None, **options: Any) -> None:
    from ..pipeline.verify import format_report, verify

    with _reporter(json_path) as report:
        result = verify(**options, progress=_say)
        report(format_report(result), result)
    if not result["passed"]:
        raise MoshiError(
            f"the bundle differs from the reference at: {', '.join(result['faults'])}"
        )


def _bench(json_path: str | None, plot_path: str | None, **options: Any) -> None:
    from .bench import bench, check_plot_path, plot

    if plot_path:
        check_plot_path(plot_path)
    with _reporter(json_path) as report:
        _say("Warming up, which by default lasts until the window is full, then timing")
        table, result = bench(**options)
        report(table, result)
    if plot_path:
        plot(result, plot_path)


@contextmanager
def _reporter(json_path: str | None) -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """Opens the JSON file before the long work, so that a wrong path wastes none."""
    with whole_file(json_path) if json_path else nullcontext() as file:

        def report(table: str, result: dict[str, Any]) -> None:
            if json_path != "-":
                with explained("write stdout"):
                    print(table, flush=True)
            if file:
                file.write(json.dumps(result, indent=1).encode() + b"\n")

        yield report


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="executorch-moshi",
        description="Export Kyutai's streaming speech models to ExecuTorch, and run them.",
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(
        name: str, action: Callable[..., int | None], text: str
    ) -> Callable[..., Any]:
        # No abbreviations: a later flag could make one ambiguous.
        sub = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(verb=action)
        return sub.add_argument

    add = verb("export", _export, "turn a checkpoint into a bundle")
    add("--model", required=True, metavar="SOURCE", help=_SOURCE_HELP)
    add("--output-dir", required=True, metavar="BUNDLE", help="the folder to write")
    add("--backend", choices=BACKENDS, default="xnnpack")
    add("--quantize", choices=list(PRESETS), default="int4", help="the preset (int4)")
    add("--context", type=int, metavar="N", help="attention window, in 80 ms frames")
    add("--revision", help="a branch, tag or commit on the hub")
    add("--guidance", action="store_true", help="allow --cfg-coef, at twice the work")
    add("--lora", metavar="ADAPTER", help="a file, folder or hub id to merge in")
    add("--codec-only", action="store_true", help="Mimi alone, for encode and decode")
    add("--codebooks", type=int, metavar="N", help="fewer, for TTS or the codec (all)")
    add("--qlinear", choices=LINEAR_SCHEMES, help="the language model's linear layers")
    add("--qlinear-group-size", type=int, metavar="N", help="for 8da4w; 0 is by row")
    add("--qembedding", choices=EMBEDDING_SCHEMES, help="its embedding tables")
    add("--qlinear-codec", choices=LINEAR_SCHEMES, help="Mimi's decoder")
    add("--kv-cache", choices=CACHE_TYPES, help="the temporal transformer's cache")
    add("--accelerate", metavar="PARTS", help=f"of {','.join(PARTS)} (the first two)")
    add("--attention", choices=ATTENTIONS["xnnpack"], help="how the caches are kept")
    add("--compute-units", choices=COMPUTE_UNITS, help="for Core ML (all)")
    add("--soc", help="the chip for QNN, such as SM8650")
    add("--shards", type=int, metavar="N", help="temporal programs (by size)")
    add("--calibration-audio", nargs="+", metavar="AUDIO", help="to quantize for QNN")
    add("--calibration-text", metavar="TEXT", help="the same for TTS")
    add("--calibration-voice", metavar="VOICE", help="the voice to say it in")
    add(
        "--jobs",
        type=int,
        metavar="N",
        help="programs lowered at once (by cores and memory)",
    )

    add = verb("run", _run, "stream audio or text through a bundle")
    add("bundle", metavar="BUNDLE")
    add("--input", dest="input_path", metavar="AUDIO", help="- is stdin")
    add("--mic", action="store_true", help="listen and play live, until Ctrl-C")
    add("--text", dest="turns", metavar="TEXT", help=_TEXT_HELP, **_MANY)
    add("--voice", dest="voices", metavar="VOICE", help=_VOICE_HELP, **_MANY)
    add("--prompt", metavar="TEXT", help="PersonaPlex's role")
    add("--output", dest="output_path", metavar="WAV", help="the generated speech")
    add("--json", dest="json_path", metavar="FILE", help="text, word times and tokens")
    add("--srt", dest="srt_path", metavar="FILE", help="subtitles")
    add("--vtt", dest="vtt_path", metavar="FILE", help="subtitles, as WebVTT")
    add("--vad", action="store_true", help="end a line at the end of each turn")
    add("--cfg-coef", type=float, metavar="C", help="guidance strength (the bundle's)")
    add("--codebooks", type=int, metavar="N", help="fewer, for TTS or the codec (all)")
    add("--temperature", type=float, metavar="T", help="0 is greedy (the model's own)")
    add("--top-k", type=int, metavar="K", help="0 keeps every token (the model's own)")
    add("--seed", type=int, default=0, help="the same seed repeats a run (0)")
    add(
        "--max-tail",
        type=float,
        metavar="SECONDS",
        help="most time after the input (20)",
    )
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")

    add = verb("encode", _encode, "turn audio into a .mimi file of codes")
    add("bundle", metavar="BUNDLE")
    add("--input", dest="input_path", required=True, metavar="AUDIO", help="- is stdin")
    add(
        "--output",
        dest="output_path",
        required=True,
        metavar="MIMI",
        help="- is stdout",
    )
    add("--codebooks", type=int, metavar="N", help="(all that the bundle has)")
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")

    add = verb("decode", _decode, "turn a .mimi file into audio")
    add("bundle", metavar="BUNDLE")
    add("--input", dest="input_path", required=True, metavar="MIMI", help="- is stdin")
    add("--output", dest="output_path", required=True, metavar="WAV")
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")

    add = verb("info", _info, "show a bundle's contents and the memory that it needs")
    add("bundle", metavar="BUNDLE")
    add(
        "--context", type=int, metavar="N", help="predict the memory for another window"
    )
    add("--json", dest="json_path", metavar="FILE", help="- is stdout")

    add = verb("demo", _demo, "export the embedded model and translate its clip")
    add("--output-dir", default="demo-output", metavar="DIR", help="(demo-output)")

    add = verb("verify", _verify, "hold a bundle against Kyutai's own code")
    add("bundle", metavar="BUNDLE")
    add("--model", required=True, metavar="SOURCE", help=_SOURCE_HELP)
    add("--revision", help="a branch, tag or commit on the hub")
    add("--input", dest="input_path", metavar="AUDIO", help="(the embedded clip)")
    add("--lora", metavar="ADAPTER", help="the one that the bundle was exported with")
    add("--text", help="for TTS (a short sentence)")
    add("--voice", help="for a TTS model that takes embeddings")
    add(
        "--reference-dtype",
        choices=["float32", "bfloat16"],
        help="(float32 if it fits)",
    )
    add("--json", dest="json_path", metavar="FILE", help="- is stdout")

    add = verb("bench", _bench, "time a bundle in moshi_runner")
    add("bundle", metavar="BUNDLE")
    add(
        "--input", dest="input_path", metavar="AUDIO", help="looped (the embedded clip)"
    )
    add("--voice", help="for TTS or PersonaPlex (a stand-in of 10 seconds)")
    add("--codebooks", type=int, metavar="N", help="fewer, for TTS or the codec (all)")
    add("--frames", type=int, metavar="N", help="frames to time (250)")
    add("--warmup", type=int, metavar="N", help="frames before those (a full window)")
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")
    add("--json", dest="json_path", metavar="FILE", help="- is stdout")
    add("--plot", dest="plot_path", metavar="IMAGE", help="frame time over the run")
    return parser
