# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Writes what a bundle holds besides its programs. docs/bundle.md has the format."""

import importlib.metadata
import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .bundle import FORMAT_VERSION, MANIFEST
from .checkpoint import Checkpoint
from .plan import ProgramSpec
from .presets import Quantization
from .source import Source

_TASKS = {"hibiki": "translation", "moshi": "dialogue"}
_LICENCE_FILES = ("LICENSE", "LICENSE.md", "LICENSE.txt", "NOTICE")


def write_manifest(
    folder: Path,
    checkpoint: Checkpoint,
    backend: str,
    quantization: Quantization,
    specs: list[ProgramSpec],
    programs: list[dict[str, Any]],
) -> None:
    """Call it last: the manifest lists the other files."""
    config, lm, source = checkpoint.config, checkpoint.config.lm, checkpoint.source
    shutil.copyfile(checkpoint.tokenizer_path, folder / "tokenizer.model")
    (folder / "vocabulary.json").write_text(json.dumps(_vocabulary(checkpoint)))
    stages: dict[str, list[str]] = {}
    for spec in specs:
        stages.setdefault(spec.stage, []).append(spec.name)
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": source.name,
        "revision": source.revision,
        "task": _TASKS[config.model_type],
        "backend": backend,
        "executorch": importlib.metadata.version("executorch"),
        "quantization": asdict(quantization),
        "sample_rate": checkpoint.mimi_config.sample_rate,
        "frame_size": checkpoint.mimi_config.frame_size,
        "input_codebooks": lm.input_codebooks,
        "output_codebooks": lm.dep_q,
        "card": lm.card,
        "text_card": lm.text_card,
        "end_of_text": checkpoint.tokenizer.eos_id(),
        "dim": lm.temporal.dim,
        "context": lm.temporal.context,
        "delays": lm.delays,
        "sampling": asdict(config.sampling),
        "tokenizer": "tokenizer.model",
        "vocabulary": "vocabulary.json",
        "programs": programs,
        "stages": stages,
        "files": sorted(path.name for path in folder.iterdir()),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def write_attribution(folder: Path, source: Source, quantization: Quantization) -> None:
    copied = []
    for theirs, ours in [
        *((n, n) for n in _LICENCE_FILES),
        ("README.md", "MODEL_CARD.md"),
    ]:
        if path := source.find(theirs, needed_offline=False):
            shutil.copyfile(path, folder / ours)
            copied.append(ours)
    terms = "The checkpoint's own terms apply to this bundle."
    if "MODEL_CARD.md" in copied:
        card = (folder / "MODEL_CARD.md").read_text("utf-8", errors="replace")
        if licence := re.search(r"^license:\s*(\S+)", card, re.MULTILINE):
            terms += f" Its model card gives the licence as {licence[1]}."
    terms += (
        f" See {', '.join(copied)}." if copied else " It came with no licence file."
    )
    origin = source.name if source.folder else f"https://huggingface.co/{source.name}"
    revision = f" at revision {source.revision}" if source.revision else ""
    (folder / "ATTRIBUTION.md").write_text(
        f"# Attribution\n\nThe weights in this bundle come from {origin}{revision}. "
        f"They were converted for ExecuTorch with the `{quantization.preset}` preset.\n\n"
        f"{terms}\n\nMoshi, Hibiki and Mimi are the work of Kyutai.\n",
        "utf-8",
    )


def _vocabulary(checkpoint: Checkpoint) -> list[str | int]:
    """Each token's text, or its byte, so that the runner needs no SentencePiece."""
    tokenizer, config = checkpoint.tokenizer, checkpoint.config.lm

    def spell(token: int) -> str | int:
        if token in config.padding_ids or tokenizer.is_control(token):
            return ""
        piece = tokenizer.id_to_piece(token)
        return (
            int(piece[3:5], 16) if tokenizer.is_byte(token) else piece.replace("▁", " ")
        )

    return [spell(token) for token in range(config.text_card)]
