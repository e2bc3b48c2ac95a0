# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The C++ runner against Kyutai's own inference loop, in float and greedy."""

import pytest

from examples.models.moshi import Session
from testbed import oracle, seeded, speech

from ...conftest import edit_manifest, run_greedily

END_OF_TEXT = 2


@pytest.fixture(scope="module")
def hibiki_reference(hibiki_checkpoint, pcm):
    return oracle.run(hibiki_checkpoint, pcm)


def test_hibiki_frames_are_identical_through_the_tail(
    hibiki_bundle, hibiki_reference, wav
):
    reference = hibiki_reference
    ours, audio = run_greedily(hibiki_bundle, "--audio_path", wav)
    assert ours["input_codes"] == reference.input_codes
    assert ours["frames"] == reference.frames
    assert oracle.snr(reference.audio, audio) > 80

    # The run has to have met the cases that it is here for.
    marker = reference.input_codes.index(3 * [seeded.SMALL_HIBIKI["card"]])
    text = [frame[0] for frame in reference.frames]
    assert marker > 3 * seeded.SMALL_HIBIKI["context"]
    assert END_OF_TEXT in text[: marker - 2]
    assert len(reference.input_codes) > marker + 2 and text[-1] == END_OF_TEXT
    assert not ours["tail_capped"] and len(set(text)) > 10


def test_moshi_frames_are_identical(moshi_checkpoint, moshi_bundle, pcm, wav):
    reference = oracle.run(moshi_checkpoint, pcm)
    ours, audio = run_greedily(moshi_bundle, "--audio_path", wav)
    assert len(reference.frames) > 3 * seeded.SMALL_MOSHI["context"]
    assert ours["input_codes"] == reference.input_codes
    assert ours["frames"] == reference.frames
    assert oracle.snr(reference.audio, audio) > 80


@pytest.mark.parametrize("tail_frames", [0, 1, 2])
def test_the_cap_cuts_the_tail_and_says_so(
    hibiki_bundle, hibiki_reference, pcm, wav, tail_frames
):
    ours, _ = run_greedily(
        hibiki_bundle, "--audio_path", wav, "--max_tail", 0.08 * tail_frames
    )
    fed = -(-len(pcm) // oracle.FRAME) + tail_frames
    assert ours["input_codes"] == hibiki_reference.input_codes[:fed]
    assert ours["frames"] == hibiki_reference.frames[: fed - 1]
    assert ours["tail_capped"]


def test_control_a_window_one_frame_longer_differs(
    hibiki_checkpoint, hibiki_reference, pcm
):
    context = seeded.SMALL_HIBIKI["context"]
    other = oracle.run(hibiki_checkpoint, pcm, context=context + 1)
    assert other.frames[: context - 2] == hibiki_reference.frames[: context - 2]
    assert other.frames[: 3 * context] != hibiki_reference.frames[: 3 * context]


def test_control_a_bundle_with_one_wrong_delay_differs(
    hibiki_bundle, hibiki_reference, pcm, tmp_path
):
    def hasten(manifest):
        manifest["delays"][-1] -= 1

    bundle = edit_manifest(hibiki_bundle, tmp_path / "bundle", hasten)
    with Session(bundle, temperature=0) as session:
        assert session.run(pcm).frames[:36] != hibiki_reference.frames[:36]


def test_text_is_sentencepieces_decoding(hibiki_checkpoint, hibiki_bundle):
    tokenizer = oracle.checkpoint_info(hibiki_checkpoint).get_text_tokenizer()
    with Session(hibiki_bundle, temperature=2, top_k=0) as session:
        output = session.run(speech.seconds(20))
    tokens = [frame[0] for frame in output.frames if frame[0] > 3]

    def readable(text):  # decoders differ on how many marks a broken character gets
        return text.replace("\ufffd", "").replace("\0", "").lstrip(" ")

    assert readable(output.text) == readable(tokenizer.decode(tokens))
    joined = "".join(word.word for word in output.words)
    assert "".join(joined.split()) == "".join(output.text.split())
    timed = {
        round(i * 0.08, 2) for i, frame in enumerate(output.frames) if frame[0] > 3
    }
    starts = [word.start for word in output.words]
    assert len(starts) > 5 and starts == sorted(starts) and set(starts) <= timed
