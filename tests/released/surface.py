# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""All that a user's program can name, as lines of text.

At a release, `python -m tests.released.surface BUNDLE` prints its surface.txt, for a
bundle of the embedded model.
"""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = "examples.models.moshi"
FOLDER = Path(__file__).parent.parent.parent / "examples/models/moshi"
CLIP = FOLDER / "embedded/clip.wav"
# Where the public names were first defined. Imports and pickles name these.
MODULES = {
    "audio": ["load_audio"],
    "cli": ["main"],
    "errors": ["MoshiError"],
    "export_moshi": ["export"],
    "info": ["bundle_info"],
    "live": ["Live", "LiveEvent", "LiveStats"],
    "native": ["library_path", "runner_path"],
    "results": ["Output", "Scores", "Stats", "Word"],
    "session": ["Session"],
    "subtitles": ["srt", "webvtt"],
    "apps.prepare": ["main"],
}


def _function(name, function):
    yield f"{name}()"
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else index
        default = parameter.default
        shown = "" if default is parameter.empty else f" = {default!r}"
        shown = re.sub("<function .*>", "a function", shown)
        yield f"{name}({place}: {parameter.name}{shown})"


def _value(name, value):
    if inspect.isfunction(value):
        yield from _function(name, value)
    elif dataclasses.is_dataclass(value):
        yield from _function(name, value)
    if inspect.isclass(value):
        yield name
        for member, method in inspect.getmembers(value, inspect.isroutine):
            special = member in ("__enter__", "__exit__") or (
                member == "__init__" and not dataclasses.is_dataclass(value)
            )
            ours = PACKAGE in (getattr(method, "__module__", None) or "")
            if ours and (special or member[0] != "_") and name != "MoshiError":
                yield from _function(f"{name}.{member}", method)


def python(bundle):
    package = importlib.import_module(PACKAGE)
    for name in package.__all__:
        yield from _value(name, getattr(package, name))
    for path, names in MODULES.items():
        module = importlib.import_module(f"{PACKAGE}.{path}")
        for name in names:
            value = getattr(module, name)
            yield f"from {path} import {name}"
            if name not in package.__all__:
                yield from _value(f"{path}.{name}", value)
    with package.Session(bundle) as session:
        yield from (f"Session.{name}" for name in vars(session) if name[0] != "_")


def _printed(*command):
    command = [str(part) for part in command]
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def _verb(*arguments):
    return _printed(sys.executable, "-m", PACKAGE, *arguments)


def _runner(*arguments):
    return _printed(importlib.import_module(PACKAGE).runner_path(), *arguments)


def flags(_):
    for verb in re.findall(r"^    (\w+) ", _verb("--help"), re.MULTILINE):
        usage = _verb(verb, "--help").partition("\n\n")[0]
        for optional, flag, choices in re.findall(
            r"(\[?)(--[\w-]+)(?:\s+{(.*?)})?", usage
        ):
            yield f"{verb} {flag}"
            yield from [f"{verb} works without {flag}"] * bool(optional)
            yield from (f"{verb} {flag} {c}" for c in choices.split(",") if c)
    for flag in re.findall(r"--\w+", _runner("--help")):
        yield f"moshi_runner {flag}"


def _fields(name, value):
    if isinstance(value, dict):
        for key, item in value.items():
            # The operators are the keys there, and they may change.
            inner = {} if key == "other_operators" else item
            yield from _fields(f"{name} .{key}", inner)
    elif isinstance(value, list) and value:
        yield from _fields(f"{name}[]", value[0])
    else:
        number = type(value) in (int, float)
        yield f"{name}: {'number' if number else type(value).__name__}"


def json_fields(bundle):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "out.json")
        for name, program, arguments in (
            ("info", _verb, ["--json", file]),
            ("run", _verb, ["--json", file, "--input", CLIP]),
            ("bench", _verb, ["--json", file, "--frames", 5]),
            ("verify", _verb, ["--json", file, "--model", "demo"]),
            ("--model_path", _runner, ["--json_path", file, "--audio_path", CLIP]),
        ):
            program(name, bundle, *arguments)
            name = name if program is _verb else "moshi_runner"
            yield from _fields(name, json.loads(file.read_text()))


def _code(path):
    return re.sub(r"/\*.*?\*/|//.*?$", "", path.read_text(), flags=re.S | re.M)


def c_declarations(_):
    """A struct is one line, so one that grows is no longer the same."""
    headers = (FOLDER / "apps/ios/Moshi/Sources/CMoshi/include").glob("*.h")
    for text in map(_code, sorted(headers)):
        text = " ".join(re.sub(r'^#.*|extern "C" {', "", text, flags=re.M).split())
        yield from re.findall(r"MOSHI_\w+ = -?\d+", text)
        yield from re.findall(r"typedef struct \w+ {.*?}|typedef int32_t .*?\);", text)
        for function in re.findall(r"MOSHI_API (.*?);", text):
            yield function.replace("( ", "(")


def java_and_swift(_):
    java = (FOLDER / "apps/android/moshi").rglob("*.java")
    swift = (FOLDER / "apps/ios/Moshi/Sources/Moshi").glob("*.swift")
    for path in sorted([*java, *swift]):
        for line in re.findall(r"\bpublic ((?:\([^)]*\)|[^{;=\n(])*)", _code(path)):
            line = re.sub(r"\b(synchronized|convenience) ", "", " ".join(line.split()))
            yield f"{path.name}: {line}"


PARTS = (python, flags, json_fields, c_declarations, java_and_swift)

if __name__ == "__main__":
    for part in PARTS:
        for line in dict.fromkeys(part(sys.argv[1])):
            print(f"{part.__name__}\t{line}")
