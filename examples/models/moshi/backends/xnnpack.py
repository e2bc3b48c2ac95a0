# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The CPU back end: source transforms, quantization and lowering to XNNPACK."""

import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import EluConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.examples.models.llama.attention import AttentionMHA
from executorch.examples.models.llama.feed_forward import FeedForward
from executorch.examples.models.llama.norm import RMSNorm
from executorch.exir import ExecutorchProgramManager
from executorch.extension.llm.export.builder import LLMEdgeManager
from torch import Tensor, nn

from ..modules.voice_model import CrossAttention
from ..programs.program import Program
from ..programs.quantize import quantize_embeddings, quantize_linears
from ..programs.schemes import SCHEMES, Quantization
from .ring_attention import RingAttention, VoiceAttention, fuse_linears
from .shortcuts import shortcuts
from .static_attention import make_static
from .target import Target
from .transforms import Calls, decoder_keeps_float, replace_modules


class FusedFeedForward(nn.Module):
    """Gate and up as one matrix: one call, and the input is quantized once."""

    def __init__(self, source: FeedForward) -> None:
        super().__init__()
        self.w13 = fuse_linears(source.w1, source.w3)
        self.w2 = source.w2

    def forward(self, x: Tensor) -> Tensor:
        both, width = self.w13(x), self.w2.in_features
        return self.w2(F.silu(both[..., :width]) * both[..., width:])


class DelegatedNorm(nn.Module):
    """RMSNorm or LayerNorm in operators that XNNPACK takes, so as not to split a layer."""

    def __init__(self, source: RMSNorm | nn.LayerNorm) -> None:
        super().__init__()
        self.weight = source.weight
        self.bias = getattr(source, "bias", None)
        self.eps = source.eps

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is not None:
            x = x - _mean(x)
        x = x * torch.rsqrt(_mean(x * x) + self.eps) * self.weight
        return x if self.bias is None else x + self.bias


def _mean(x: Tensor) -> Tensor:
    # XNNPACK has a mean only as a pooling over the last two of four dimensions.
    pooled = x.view(-1, 1, 1, x.shape[2]).mean((2, 3), keepdim=True)
    return pooled.view(*x.shape[:2], 1)


def prepare(
    program: Program, quantization: Quantization, target: Target, calls: Calls = ()
) -> list[str]:
    """Transforms and quantizes in place. Returns notes on layers that fell back."""
    module = program.module
    if target.attention_of(program.component) != "kernel":
        make_static(program, target)
    int8 = program.component == "temporal" and SCHEMES[quantization.kv_cache].quantized
    caches, name = program.caches, program.cache_name
    replace_modules(
        module,
        {
            AttentionMHA: lambda source: RingAttention(source, caches, name, int8),
            CrossAttention: lambda source: VoiceAttention(source, caches, int8),
            FeedForward: FusedFeedForward,
            RMSNorm: DelegatedNorm,
            nn.LayerNorm: DelegatedNorm,
        },
    )
    return quantize_embeddings(module, quantization.qembedding) + quantize_linears(
        module,
        quantization.linear_scheme(program.component),
        quantization.qlinear_group_size,
        decoder_keeps_float(module),
    )


def lower(program: Program, target: Target) -> ExecutorchProgramManager:
    manager = LLMEdgeManager(
        model=program.module,
        modelname=program.component,
        max_seq_len=1,
        use_kv_cache=True,
        example_inputs=program.arguments(),
    )
    # One partitioner for quantized and float operators makes the fewest partitions.
    # ExecuTorch 1.6 lists ELU itself, and refuses it twice.
    configs = list(dict.fromkeys([*ALL_PARTITIONER_CONFIGS, EluConfig]))
    partitioner = XnnpackPartitioner(configs=configs)
    with shortcuts():
        manager.to_edge_transform_and_lower([partitioner]).to_executorch()
    return manager.export_program
