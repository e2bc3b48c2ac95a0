# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The bundles that are loaded, and which of them a request gets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.bundle import MANIFEST, read_manifest
from ..common.errors import MoshiError, keyword
from ..runtime.model import Model
from .refusal import Refusal, shown
from .settings import Settings
from .voices import Voices

_EXAMPLES = {
    "translation": "kyutai/hibiki-1b-pytorch-bf16",
    "dialogue": "kyutai/moshiko-pytorch-bf16",
    "transcription": "kyutai/stt-1b-en_fr-candle",
    "synthesis": "kyutai/tts-0.75b-en-public",
    "codec": "kyutai/mimi",
}
TASKS = tuple(_EXAMPLES)
# Many of OpenAI's clients cannot be given another name.
_OPENAI_NAMES = ("whisper-", "tts-1", "gpt-")


class Served:
    def __init__(self, name: str, bundle: str | Path, settings: Settings) -> None:
        self.name = name
        self.manifest: dict[str, Any] = read_manifest(bundle)
        self.model = Model(bundle, threads=settings.threads)  # checks the manifest
        self.task: str = self.manifest["task"]
        self.sample_rate: int = self.manifest["sample_rate"]
        self.frame_seconds: float = self.manifest["frame_size"] / self.sample_rate
        self.created = int((Path(bundle) / MANIFEST).stat().st_mtime)
        notice = Path(bundle) / "ATTRIBUTION.md"
        self.attribution = (
            notice.read_text("utf-8", "replace") if notice.is_file() else ""
        )
        self.voices = Voices(settings.voices, self.manifest)
        if self.voices.required and not self.voices.files:
            raise MoshiError(
                f"{bundle} needs a voice: give {keyword('voices')} a folder of its "
                "embeddings (.safetensors), such as a copy of kyutai/tts-voices"
            )


class Catalog:
    def __init__(self, bundles: Sequence[str | Path], settings: Settings) -> None:
        self.all: list[Served] = []
        for bundle in bundles:
            name = os.path.basename(os.path.abspath(bundle))
            if any(name == each.name for each in self.all):
                name += f"-{len(self.all) + 1}"
            self.all.append(Served(name, bundle, settings))

    def pick(self, tasks: Sequence[str], name: str = "") -> Served:
        """The one of that name, or else the first that does one of `tasks`."""
        able = [each for each in self.all if each.task in tasks]
        kind = " or ".join(tasks)
        if not able:
            examples = " or ".join(_EXAMPLES[task] for task in tasks)
            raise Refusal(
                f"no {kind} bundle is loaded; export and serve {examples}",
                "model_not_found",
            )
        for each in able:
            if name in (each.name, each.manifest.get("model")):
                return each
        if not name or name.startswith(_OPENAI_NAMES):
            return able[0]
        raise Refusal(
            f"this route has no model {shown(name)}; "
            f"it has {', '.join(each.name for each in able)}",
            "model_not_found",
            "model",
        )
