# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Opens a checkpoint in Kyutai's format, and checks that its parts fit together."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from .config import MOSHI_7B, Config, MimiConfig, parse_config, parse_mimi_config
from .errors import MoshiError
from .fields import Fields
from .source import Source
from .tensors import TensorFile, lm_shapes, mimi_shapes


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    config: Config
    mimi_config: MimiConfig
    lm_tensors: TensorFile
    mimi_tensors: TensorFile
    tokenizer_path: Path
    tokenizer: SentencePieceProcessor

    def with_context(self, context: int) -> "Checkpoint":
        """The same weights with another window in the temporal transformer."""
        lm = self.config.lm
        lm = dataclasses.replace(
            lm, temporal=dataclasses.replace(lm.temporal, context=context)
        )
        return dataclasses.replace(self, config=dataclasses.replace(self.config, lm=lm))


def open_checkpoint(model: str | Path, revision: str | None = None) -> Checkpoint:
    """Reads the configs and the tensor headers. The weights stay on disk."""
    source = Source(model, revision)
    path = source.find("config.json")
    config = parse_config(Fields.read(path) if path else Fields(MOSHI_7B, "the preset"))
    if not path and not source.find(config.tokenizer_name):
        raise MoshiError(
            f"{source} has no config.json, and is not a Moshi 7B checkpoint "
            f"(no {config.tokenizer_name})"
        )
    mimi = MimiConfig()
    if config.mimi_config_name:
        mimi = parse_mimi_config(Fields.read(source.require(config.mimi_config_name)))

    lm = config.lm
    if lm.card != mimi.bins:
        raise MoshiError(
            f"{source}: card is {lm.card}, but the codec has {mimi.bins} codes a codebook"
        )
    if max(lm.dep_q, lm.input_codebooks) > mimi.n_q:
        raise MoshiError(
            f"{source}: n_q and dep_q need more than the codec's {mimi.n_q} codebooks"
        )

    # Small files first, so that a fault shows before gigabytes are downloaded.
    tokenizer_path = source.require(config.tokenizer_name)
    tokenizer = _open_tokenizer(tokenizer_path, lm.text_card)
    mimi_tensors = TensorFile(source.require(config.mimi_name), mimi_shapes(mimi))
    lm_tensors = TensorFile(source.require(config.moshi_name), lm_shapes(lm))
    return Checkpoint(
        source, config, mimi, lm_tensors, mimi_tensors, tokenizer_path, tokenizer
    )


def _open_tokenizer(path: Path, text_card: int) -> SentencePieceProcessor:
    tokenizer = SentencePieceProcessor()
    try:
        tokenizer.LoadFromSerializedProto(path.read_bytes())
    except (RuntimeError, ValueError) as error:
        raise MoshiError(f"{path} is not a SentencePiece model") from error
    if tokenizer.vocab_size() < text_card:
        raise MoshiError(
            f"{path} has {tokenizer.vocab_size()} pieces, but text_card is {text_card}"
        )
    return tokenizer
