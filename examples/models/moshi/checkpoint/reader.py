# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Opens a checkpoint, and checks that its parts fit together."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from ..common.errors import MoshiError, keyword
from ..common.files import read_json, read_small_file
from ..common.source import Source
from ..modules.config import Config, MimiConfig
from .fields import Fields
from .limits import check_codec, check_language_model, check_speech_delay
from .lm_config import MOSHI_7B, parse_config, with_preset
from .lora import ADAPTER_NAME, MERGED_NAME, MergedTensors, find_adapter
from .mimi_config import parse_mimi_config, parse_transformers_config
from .shapes import lm_shapes, mimi_shapes
from .tensors import TensorFile, Tensors
from .transformers_layout import TransformersMimi


@dataclass(frozen=True)
class Codec:
    """Mimi's weights, and how many codebooks each half of it is to use."""

    source: Source
    mimi_config: MimiConfig
    mimi_tensors: Tensors
    input_codebooks: int
    output_codebooks: int


@dataclass(frozen=True)
class Checkpoint(Codec):
    config: Config
    raw_config: dict[str, Any]
    lm_tensors: Tensors
    tokenizer_path: Path
    tokenizer: SentencePieceProcessor

    def with_context(self, context: int) -> "Checkpoint":
        """The same weights with another window in the temporal transformer."""
        return self._with_lm(temporal=replace(self.config.lm.temporal, context=context))

    def with_guidance(self) -> "Checkpoint":
        lm = self.config.lm
        if lm.distilled_strengths:
            raise MoshiError(
                f"{self.source} has guidance built in: export it without {keyword('guidance')}, "
                f"and choose the strength with {keyword('cfg_coef')} as you run it"
            )
        described = self.config.task == "translation" and any(
            "very_bad" in table.values for table in lm.conditioners
        )
        if not described and (self.config.task != "synthesis" or lm.voice):
            raise MoshiError(
                f"{keyword('guidance')} needs a model trained for it, and {self.source} is not; "
                "Hibiki-1B, Hibiki-2B and kyutai/tts-0.75b-en-public are"
            )
        return self._with_lm(batch=2)

    def _with_lm(self, **changes: Any) -> "Checkpoint":
        lm = replace(self.config.lm, **changes)
        check_language_model(self.source, lm)
        return replace(self, config=replace(self.config, lm=lm))


def open_model(
    model: str | Path,
    revision: str | None = None,
    *,
    lora: str | Path | None = None,
    codec_only: bool = False,
    codebooks: int | None = None,
) -> Codec:
    """A Checkpoint, unless there is no language model or it is not wanted.

    Reads the configs and the tensor headers. The weights stay on disk.
    """
    source = Source(model, revision)
    path = source.find("config.json")
    if not path and source.misnamed("config.json"):  # the preset would hide the mistake
        source.require("config.json")
    values = with_preset(read_json(path)) if path else MOSHI_7B
    fields = Fields(values, str(path or "the preset"))
    if values.get("model_type") == "mimi":
        mimi = parse_transformers_config(fields)
        check_codec(source, mimi)
        count = _codebooks(codebooks, mimi.n_q)
        tensors = TransformersMimi(source.require("model.safetensors"), mimi)
        return Codec(source, mimi, tensors, count, count)
    if "transformers_version" in values:
        raise MoshiError(
            f"{source} is in the transformers layout, which is read for kyutai/mimi "
            "alone; use Kyutai's own PyTorch repository for this model"
        )

    config = parse_config(fields)
    if not path and not source.find(config.tokenizer_name):
        raise MoshiError(
            f"{source} has no config.json, and is not a Moshi 7B checkpoint "
            f"(no {config.tokenizer_name})"
            + (source.hint(config.tokenizer_name) or source.hint("config.json"))
        )
    _refuse_a_bare_fine_tune(source, config)
    mimi = MimiConfig()
    if config.mimi_config_name:
        mimi = parse_mimi_config(Fields.read(source.require(config.mimi_config_name)))
    check_codec(source, mimi)
    if codec_only:
        count = _codebooks(codebooks, mimi.n_q)
        return Codec(source, mimi, _open_mimi(source, config, mimi), count, count)
    if codebooks is not None:
        if config.task != "synthesis":
            raise MoshiError(
                f"{keyword('codebooks')} is for text to speech, "
                f"and for {keyword('codec_only', True)}"
            )
        count = _codebooks(codebooks, config.lm.output_codebooks)
        config = replace(config, lm=replace(config.lm, output_codebooks=count))
    return _open_whole(source, config, values, mimi, lora)


def _codebooks(wanted: int | None, most: int) -> int:
    if wanted is not None and not 1 <= wanted <= most:
        raise MoshiError(
            f"{keyword('codebooks')} must be from 1 to {most}, not {wanted}"
        )
    return wanted or most


def _open_mimi(source: Source, config: Config, mimi: MimiConfig) -> TensorFile:
    return TensorFile(source.require(config.mimi_name), mimi_shapes(mimi))


def _open_whole(
    source: Source,
    config: Config,
    values: dict[str, Any],
    mimi: MimiConfig,
    lora: str | Path | None,
) -> Checkpoint:
    lm = config.lm
    check_language_model(source, lm)
    inputs, outputs = lm.n_q - lm.output_codebooks, lm.output_codebooks
    if config.task == "synthesis":
        inputs = 0 if lm.voice else outputs  # only a voice recording is encoded
    if lm.card != mimi.bins:
        raise MoshiError(
            f"{source}: card is {lm.card}, but the codec's codebooks have {mimi.bins} bins"
        )
    if max(inputs, outputs) > mimi.n_q:
        raise MoshiError(
            f"{source}: n_q and dep_q need more than the codec's {mimi.n_q} codebooks"
        )
    if config.model_type == "personaplex" and (lm.card != 2048 or outputs > 8):
        raise MoshiError(
            f"{source}: PersonaPlex's prompts need 2048 codes in 8 codebooks at most"
        )

    if config.task == "synthesis":
        check_speech_delay(source, config, mimi)

    # Small files first, so that a fault shows before gigabytes are downloaded.
    tokenizer_path = source.require(config.tokenizer_name)
    tokenizer = _open_tokenizer(tokenizer_path, lm.text_card)
    mimi_tensors = _open_mimi(source, config, mimi)
    tensors = _open_weights(source, config, lora)
    return Checkpoint(
        source,
        mimi,
        mimi_tensors,
        inputs,
        outputs,
        config,
        values,
        tensors,
        tokenizer_path,
        tokenizer,
    )


def _refuse_a_bare_fine_tune(source: Source, config: Config) -> None:
    """moshi-finetune saves its weights and a config, and no codec or tokenizer."""
    tuned = source.folder and (source.find(ADAPTER_NAME) or source.find(MERGED_NAME))
    if tuned and not source.find(config.mimi_name):
        raise MoshiError(
            f"{source} is a fine-tune without its codec and tokenizer; give the model "
            f"that it was tuned from as {keyword('model')}, and add {keyword('lora')} {source}"
        )


def _open_weights(source: Source, config: Config, lora: str | Path | None) -> Tensors:
    shapes, adapter = lm_shapes(config.lm), None
    if lora:
        adapter = find_adapter(lora, config.lora_scaling)
        if adapter[0].name == MERGED_NAME:
            return TensorFile(adapter[0], shapes)
    elif config.lora_name:
        adapter = source.require(config.lora_name), config.lora_scaling
    elif config.lora or not source.find(config.moshi_name):
        # Merged weights come with the config that they were trained under.
        if merged := source.find(MERGED_NAME, needed_offline=False):
            return TensorFile(merged, shapes)
        if config.lora:
            raise MoshiError(
                f"{source} is configured for a LoRA adapter; give it with {keyword('lora')}, "
                'or, if it is merged in already, set "lora" to false in config.json'
            )
    base = TensorFile(source.require(config.moshi_name), shapes)
    return MergedTensors(base, shapes, *adapter) if adapter else base


def _open_tokenizer(path: Path, text_card: int) -> SentencePieceProcessor:
    tokenizer = SentencePieceProcessor()
    try:
        tokenizer.LoadFromSerializedProto(read_small_file(path))
    except (RuntimeError, ValueError) as error:
        raise MoshiError(
            f"{path} is not a SentencePiece model, or is cut short; download it again"
        ) from error
    if tokenizer.vocab_size() < text_card:
        raise MoshiError(
            f"{path} has {tokenizer.vocab_size()} pieces, but text_card is {text_card}"
        )
    return tokenizer
