# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The sizes that the models are built from. checkpoint/ reads them from files."""

import math
from dataclasses import dataclass

END_OF_TURN_HEAD = 2  # of an STT model's extra heads


@dataclass(frozen=True)
class TransformerConfig:
    dim: int
    num_heads: int
    num_layers: int
    hidden_dim: int
    context: int  # the attention window, in tokens
    max_period: float | None  # RoPE's base; None for no positions
    norm_eps: float
    kv_repeat: int = 1  # query heads to a key head
    interleaved: bool = True  # the stored RoPE pairs neighbours, not the two halves

    @property
    def kv_heads(self) -> int:
        return self.num_heads // self.kv_repeat

    @property
    def head_dim(self) -> int:
        return self.dim // self.num_heads


@dataclass(frozen=True)
class Conditioner:
    """A table of named conditions, one row of which is added to every input."""

    name: str
    n_bins: int
    dim: int
    values: tuple[str, ...]
    summed: bool  # or else it is stored, and never used


@dataclass(frozen=True)
class VoiceConfig:
    """Voice embeddings, which the temporal layers attend to."""

    dim: int
    position_scale: float
    speakers: int = 5  # the model was trained on this many, most of them absent
    max_frames: int = 150  # of one embedding; Kyutai makes them from 10 s, or 125

    @property
    def slots(self) -> int:
        return self.speakers * self.max_frames


@dataclass(frozen=True)
class LMConfig:
    temporal: TransformerConfig
    depth: TransformerConfig | None
    card: int  # codes in a codebook
    text_card: int
    text_logits: int  # a TTS model only chooses between a pad and the next word
    n_q: int  # audio streams read: the model's own, then the user's
    schedule: tuple[int, ...]  # the weight set of each depth step in the checkpoint
    output_codebooks: int  # the depth steps that are run
    delays: tuple[int, ...]  # in frames: text, then each audio stream
    padding_ids: tuple[int, int]  # a pad, and the last pad before a word
    low_rank: int | None  # the stored width of the depth transformer's tables
    depth_norm: bool  # a LayerNorm before each codebook's logits
    demuxed: bool  # each text table is stored with a map for either stream
    second_stream: bool  # of text, which looks ahead
    extra_heads: int
    extra_heads_dim: int
    conditioners: tuple[Conditioner, ...]
    voice: VoiceConfig | None
    idle_depth_dim: int | None = None  # of a projection stored with no depth steps
    batch: int = 1  # 2 for guidance: the condition, then its opposite

    @property
    def text_streams(self) -> int:
        return 1 + self.second_stream

    @property
    def has_end_of_turn(self) -> bool:
        return self.extra_heads > END_OF_TURN_HEAD

    @property
    def distilled_strengths(self) -> tuple[str, ...]:
        """The guidance that a distilled model can be told to imitate."""
        return next((c.values for c in self.conditioners if c.name == "cfg"), ())


@dataclass(frozen=True)
class Sampling:
    temperature: float
    text_temperature: float
    top_k: int
    text_top_k: int


@dataclass(frozen=True)
class Config:
    """A checkpoint's config.json."""

    model_type: str
    task: str
    lm: LMConfig
    sampling: Sampling
    moshi_name: str
    mimi_name: str
    tokenizer_name: str
    mimi_config_name: str | None
    lora: bool  # the weights are not whole without an adapter
    lora_name: str | None
    lora_scaling: float
    delay_seconds: float  # text after audio in STT, and audio after text in TTS
    silence_seconds: float  # what STT hears first
    lookahead: int  # in words, for TTS's second text stream
    signature: str  # part of the name of each voice file made for this model


@dataclass(frozen=True)
class MimiConfig:
    """The codec's sizes. The defaults are those of the published Mimi."""

    sample_rate: int = 24000
    frame_size: int = 1920
    n_filters: int = 64
    ratios: tuple[int, ...] = (8, 6, 5, 4)
    n_residual_layers: int = 1
    dilation_base: int = 2
    compress: int = 2
    kernel_size: int = 7
    residual_kernel_size: int = 3
    last_kernel_size: int = 3
    transformer: TransformerConfig = TransformerConfig(512, 8, 8, 2048, 250, 1e4, 1e-5)
    layer_scales: bool = True
    codebook_dim: int = 256
    n_q: int = 32
    bins: int = 2048

    @property
    def dim(self) -> int:
        return self.transformer.dim

    @property
    def tokens_per_frame(self) -> int:
        return self.frame_size // math.prod(self.ratios)
