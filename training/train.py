# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Trains the embedded demo model and writes it with its clip and the test takes."""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from moshi.models import MimiModel, loaders
from safetensors.torch import save_file

from . import codec, corpus, decoder, language_model, outputs, speech

logger = logging.getLogger(__name__)

ROOT = Path(__file__).resolve().parent.parent
CODEC_STEPS = 4000
DECODER_STEPS = 5000
RECORDINGS = 5000
MODEL_STEPS = 4000


def _seed(seed: int) -> np.random.Generator:
    """Each stage has its own seed, so a cached codec changes nothing after it."""
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def _codec(work: Path, french: list[speech.Takes], english: speech.Takes) -> MimiModel:
    def load(path: Path) -> MimiModel:
        return loaders.get_mimi(path, codec.CONFIG, num_codebooks=codec.CODEBOOKS)

    trained, tuned = work / "codec.safetensors", work / "tuned_codec.safetensors"
    if not trained.exists():
        takes = speech.record(speech.ENGLISH, speech.CODEC_SETTING)
        mimi = codec.train(french, takes, CODEC_STEPS, _seed(0))
        save_file(mimi.state_dict(), trained)
    if not tuned.exists():
        mimi = load(trained)
        voice = corpus.encode_voice(mimi, english)
        decoder.tune(mimi, voice, english, DECODER_STEPS, _seed(3))
        save_file(mimi.state_dict(), tuned)
    return load(tuned)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--work",
        type=Path,
        default=ROOT / "build/training",
        help="folder that keeps the trained codec; a codec found there is reused",
    )
    parser.add_argument(
        "--checkpoint",
        type=Path,
        default=ROOT / "examples/models/moshi/embedded",
        help="folder for the checkpoint and its clip",
    )
    parser.add_argument(
        "--test-data",
        type=Path,
        default=ROOT / "testbed/data",
        help="folder for the held-out takes",
    )
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    for folder in (args.work, args.checkpoint, args.test_data):
        folder.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    # The thread count changes the order of sums, and so the weights.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)

    french = [speech.record(speech.FRENCH, s) for s in speech.TRAINING_SETTINGS]
    held_out = [speech.record(speech.FRENCH, s) for s in speech.HELD_OUT_SETTINGS]
    # The decoder matches spectra, not phases, so its peaks need headroom.
    english = [0.7 * t for t in speech.record(speech.ENGLISH, speech.OUTPUT_SETTING)]
    outputs.write_clip(args.checkpoint, held_out[0])
    outputs.write_test_takes(args.test_data, held_out)

    mimi = _codec(args.work, french, english)

    logger.info("encoding %d recordings", RECORDINGS)
    rng = _seed(1)
    sources = [corpus.encode_source(mimi, french, rng) for _ in range(RECORDINGS)]
    voice = corpus.encode_voice(mimi, english)

    model = language_model.train(sources, voice, MODEL_STEPS, _seed(2))
    outputs.write_checkpoint(args.checkpoint, model, mimi)
    logger.info("wrote %s", args.checkpoint)


if __name__ == "__main__":
    main()
