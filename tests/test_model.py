# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""model.py in eager mode, where llama's own attention runs, against Kyutai's model."""

import pytest
import torch

from examples.models.moshi.checkpoint import weights
from examples.models.moshi.checkpoint.reader import open_model
from testbed import oracle


@pytest.mark.parametrize(("extra_context", "matches"), [(0, True), (1, False)])
@torch.no_grad()
def test_logits_match_over_three_wraps(moshi_checkpoint, extra_context, matches):
    reference = oracle.checkpoint_info(moshi_checkpoint).get_moshi(dtype=torch.float32)
    checkpoint = open_model(moshi_checkpoint).with_context(
        reference.context + extra_context
    )
    embedding = weights.load_embedding(checkpoint)
    first, last = (weights.load_temporal(checkpoint, range(i, i + 1)) for i in (0, 1))
    depth = [weights.load_depth_step(checkpoint, i) for i in range(reference.dep_q)]
    attentions = (
        [module for module in step.modules() if hasattr(module, "kv_cache")]
        for step in depth
    )
    for shared, ours in zip(*attentions, strict=True):
        ours.kv_cache = shared.kv_cache

    # From -1, which embeds as zero, to the token that starts a stream.
    shape = (3 * reference.context + 5, 1, reference.n_q + 1)
    steps = torch.randint(
        -1, reference.card + 1, shape, generator=torch.Generator().manual_seed(0)
    )
    steps[3] = -1 * (torch.arange(shape[2]) % 2)
    expected, got = [], []
    with reference.streaming(1):
        for step, tokens in enumerate(steps):
            position = torch.tensor([step])
            theirs, text_logits = reference.forward_text(tokens[..., None])
            hidden, ours = last(*first(embedding(tokens), position), position)
            expected.append(text_logits.flatten())
            got.append(ours.flatten())
            with reference.depformer.streaming(1):
                for i, module in enumerate(depth):
                    token = tokens[:, i : i + 1]
                    expected.append(
                        reference.forward_depformer(i, token[None], theirs).flatten()
                    )
                    got.append(module(hidden, token, torch.tensor([i])).flatten())
    assert (
        oracle.snr(torch.cat(expected).numpy(), torch.cat(got).numpy()) > 90
    ) == matches
