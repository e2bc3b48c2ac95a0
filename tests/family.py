# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A small seeded member of each branch of the family, exported in float on first use."""

from functools import cached_property, partial

from . import seeded
from .sharing import CODEC, export_sharing


class Model:
    def __init__(self, root, donor, name, config, lora=False, **options):
        self.config, self._options = config, options
        self._folder, self._donor, self._lora = root / name, donor, lora
        self._own_codec = config["card"] != seeded.SMALL_HIBIKI["card"]

    @cached_property
    def checkpoint(self):
        ratios = [32, 30] if self._own_codec else [8, 6, 5, 4]
        mimi = seeded.small_mimi(ratios, bins=self.config["card"])
        return seeded.write_checkpoint(self._folder / "checkpoint", self.config, mimi)

    @cached_property
    def adapter(self):
        path = self._folder / "lora.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        return seeded.write_adapter(path, self.config) if self._lora else None

    @cached_property
    def bundle(self):
        return export_sharing(
            self._donor,
            () if self._own_codec else CODEC,
            self.checkpoint,
            self._folder / "bundle",
            quantize="none",
            lora=self.adapter,
            **self._options,
        )


class Family:
    """Features share a model where they can, and models share small Hibiki's codec."""

    def __init__(self, folder, hibiki_bundle):
        model = partial(Model, folder, hibiki_bundle)
        self.hibiki_2b = model("2b", seeded.SMALL_HIBIKI_2B, lora=True, guidance=True)
        self.hibiki_zero = model("zero", seeded.SMALL_HIBIKI_ZERO)
        self.personaplex = model("personaplex", seeded.SMALL_PERSONAPLEX)
        self.stt = model("stt", seeded.SMALL_STT)
        self.tts = model("tts", seeded.SMALL_TTS, guidance=True)
        self.tts_voices = model("tts-voices", seeded.SMALL_TTS_VOICES)
