# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Every verb's flags. A verb is `main` in the file of its name, unless it says otherwise."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from ..backends.records import BACKENDS
from ..backends.target import PARTS
from ..common.version import VERSION
from ..programs.schemes import PRESETS, schemes_for

_SOURCE_HELP = "a hub id such as kyutai/hibiki-1b-pytorch-bf16, a folder, or demo"
_TEXT_HELP = "to speak; - is stdin; each further --text changes the speaker"
_VOICE_HELP = "a file, or a name in kyutai/tts-voices; once for each speaker"
_INPUTS_HELP = "an audio or video file; - is stdin; may be repeated"
_TRACK_HELP = "a sound track's number, from 1, or its language (the default track)"
_SPEECH_HELP = "the speech: .wav, .flac, .mp3, .ogg, .opus, .m4a or .aac"
_MANY: dict[str, Any] = {"action": "append", "default": []}


class _Once(argparse.Action):
    """argparse's own action keeps the last value, and drops the others."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = "") -> None:
        if parser.given.setdefault(self.dest, value) != value:
            parser.error(f"{flag} is given more than once, and takes one value")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        self.given: dict[str, Any] = {}
        return super().parse_known_args(*arguments, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


def _size(text: str) -> int:
    """A bare number is in GB."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?(?:([MG])(I?)B?)?", text.upper())
    if not found:
        raise argparse.ArgumentTypeError(f"{text} is not a size such as 2GB or 1500MB")
    unit = (1024 if found[3] else 1000) ** (2 if found[2] == "M" else 3)
    return round(float(found[1]) * unit)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="executorch-moshi",
        description="Export Kyutai's streaming speech models to ExecuTorch, and run them.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(name: str, text: str, action: str = "") -> Callable[..., Any]:
        # No abbreviations: a later flag could make one ambiguous.
        sub = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(verb=action or name)
        return sub.add_argument

    add = verb("export", "turn a checkpoint into a bundle")
    add("--model", required=True, metavar="SOURCE", help=_SOURCE_HELP)
    add("--output-dir", required=True, metavar="BUNDLE", help="the folder to write")
    add("--backend", choices=list(BACKENDS), default="cpu", help="what runs it (cpu)")
    add("--quantize", choices=list(PRESETS), default="int4", help="the preset (int4)")
    add("--context", type=int, metavar="N", help="attention window, in 80 ms frames")
    add("--revision", help="a branch, tag or commit on the hub")
    add("--guidance", action="store_true", help="allow --cfg-coef, at twice the work")
    add("--lora", metavar="ADAPTER", help="a file, folder or hub id to merge in")
    add("--codec-only", action="store_true", help="Mimi alone, for encode and decode")
    add("--codebooks", type=int, metavar="N", help="fewer, for TTS or the codec (all)")
    add(
        "--qlinear",
        choices=schemes_for("linear"),
        help="the language model's linear layers",
    )
    add("--qlinear-group-size", type=int, metavar="N", help="0 is by row (32)")
    add("--qembedding", choices=schemes_for("embedding"), help="its embedding tables")
    add("--qlinear-codec", choices=schemes_for("codec"), help="Mimi's weights")
    add(
        "--kv-cache",
        choices=schemes_for("cache"),
        help="the temporal transformer's cache",
    )
    add("--accelerate", metavar="PARTS", help=f"of {','.join(PARTS)} (the first two)")
    attentions = sorted({way for each in BACKENDS.values() for way in each.attentions})
    add("--attention", choices=attentions, help="how caches are kept (by back end)")
    units = BACKENDS["coreml"].choices["compute_units"]
    add("--compute-units", choices=units, help="for Core ML (all)")
    add("--soc", help="the chip for QNN, such as SM8650")
    add("--shards", type=int, metavar="N", help="temporal programs (by size)")
    add(
        "--calibration-audio",
        action="extend",
        nargs="+",
        metavar="AUDIO",
        help="speech to fit 4 bits to",
    )
    add("--calibration-text", metavar="TEXT", help="the same for TTS")
    add("--calibration-voice", metavar="VOICE", help="the voice to say it in")
    add(
        "--jobs",
        type=int,
        metavar="N",
        help="programs lowered at once (by cores and memory)",
    )

    add = verb("run", "stream audio or text through a bundle", "run:run_file")
    add("bundle", metavar="BUNDLE")
    add("--input", dest="input_path", metavar="AUDIO", help=_INPUTS_HELP, **_MANY)
    add("--track", help=_TRACK_HELP)
    add("--mic", action="store_true", help="listen and play live, until Ctrl-C")
    add("--text", dest="turns", metavar="TEXT", help=_TEXT_HELP, **_MANY)
    add("--voice", dest="voices", metavar="VOICE", help=_VOICE_HELP, **_MANY)
    add("--prompt", metavar="TEXT", help="PersonaPlex's role")
    add("--output", dest="output_path", metavar="AUDIO", help=_SPEECH_HELP)
    add("--output-dir", metavar="DIR", help="for results named after each input")
    add("--formats", help="of those, such as txt,json,vtt,mp3 (txt,srt,wav)")
    add("--overwrite", action="store_true", help="replace files in --output-dir")
    add("--json", dest="json_path", metavar="FILE", help="text, word times and tokens")
    add("--srt", dest="srt_path", metavar="FILE", help="subtitles")
    add("--vtt", dest="vtt_path", metavar="FILE", help="subtitles, as WebVTT")
    add("--vad", action="store_true", help="end a line at the end of each turn")
    add("--pace", type=float, metavar="P", help="for TTS, -4 to 4; above 0 is faster")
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

    add = verb("encode", "turn audio into a .mimi file of codes", "codes:encode_file")
    add("bundle", metavar="BUNDLE")
    add("--input", dest="input_path", required=True, metavar="AUDIO", help="- is stdin")
    add(
        "--output",
        dest="output_path",
        required=True,
        metavar="MIMI",
        help="- is stdout",
    )
    add("--track", help=_TRACK_HELP)
    add("--codebooks", type=int, metavar="N", help="(all that the bundle has)")
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")

    add = verb("decode", "turn a .mimi file into audio", "codes:decode_file")
    add("bundle", metavar="BUNDLE")
    add("--input", dest="input_path", required=True, metavar="MIMI", help="- is stdin")
    add("--output", dest="output_path", metavar="AUDIO", help=_SPEECH_HELP)
    add("--play", action="store_true", help="on the loudspeaker")
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")

    add = verb("serve", "serve bundles to Kyutai's and OpenAI's clients, and on a page")
    add("bundles", nargs="+", metavar="BUNDLE", help="or demo")
    add("--host", help="the address to listen on (127.0.0.1)")
    add("--port", type=int, metavar="N", help="0 picks a free one (8998)")
    add("--voices", metavar="DIR", help="the voices that clients may name")
    add("--api-key", metavar="KEY", help="($EXECUTORCH_MOSHI_API_KEY)")
    add("--no-api-key", action="store_true", help="let in anyone who can reach --host")
    add("--allow-host", metavar="NAME", help="a name to answer to", **_MANY)
    add("--allow-origin", metavar="URL", help="a site whose pages may call", **_MANY)
    add("--tls-cert", metavar="PEM", help="a certificate, for HTTPS")
    add("--tls-key", metavar="PEM", help="its private key")
    add("--max-streams", type=int, metavar="N", help="at most, with jobs (4)")
    add("--max-upload", type=float, metavar="MB", help="of a file (1000)")
    add("--max-duration", type=float, metavar="SECONDS", help="of audio (7200)")
    add("--idle-timeout", type=float, metavar="SECONDS", help="for a client (60)")
    add("--threads", type=int, metavar="N", help="(the fast cores, up to 8)")

    add = verb("info", "show a bundle's contents and the memory that it needs")
    add("bundle", metavar="BUNDLE")
    add(
        "--context", type=int, metavar="N", help="predict the memory for another window"
    )
    add("--memory", type=_size, metavar="SIZE", help="say whether it fits, as in 2GB")
    add("--check", action="store_true", help="hold every file against its checksum")
    add("--json", dest="json_path", metavar="FILE", help="- is stdout")

    add = verb("pull", "download a bundle, or go on with a download that stopped")
    add("source", metavar="SOURCE", help="a hub id, or the address of its folder")
    add("--output-dir", required=True, metavar="BUNDLE", help="the folder to write")
    add("--revision", help="a branch, tag or commit on the hub")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="of silence (30)")

    add = verb("demo", "export the embedded model and translate its clip")
    add("--output-dir", default="demo-output", metavar="DIR", help="(demo-output)")

    add = verb("sdk", "write the C library, its headers and moshi_runner to a folder")
    add("--output-dir", required=True, metavar="DIR", help="the folder to write")

    add = verb("verify", "hold a bundle against Kyutai's own code")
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

    add = verb("bench", "time a bundle in moshi_runner")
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
