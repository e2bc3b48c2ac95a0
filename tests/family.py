# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A small seeded member of each branch of the family, exported in float on first use."""

from functools import cached_property

from examples.models.moshi import export

from . import seeded


class Model:
    def __init__(self, folder, config, lora=False, **options):
        self.config, self._options = config, options
        self._folder, self._lora = folder, lora

    @cached_property
    def checkpoint(self):
        mimi = seeded.small_mimi([32, 30], bins=self.config["card"])
        return seeded.write_checkpoint(self._folder / "checkpoint", self.config, mimi)

    @cached_property
    def adapter(self):
        path = self.checkpoint.parent / "lora.safetensors"
        return seeded.write_adapter(path, self.config) if self._lora else None

    @cached_property
    def bundle(self):
        return export(
            self.checkpoint,
            self._folder / "bundle",
            quantize="none",
            lora=self.adapter,
            **self._options,
        )


class Family:
    """Features share a model where they can, because an export takes a while."""

    def __init__(self, folder):
        self.hibiki_2b = Model(
            folder / "hibiki-2b", seeded.SMALL_HIBIKI_2B, lora=True, guidance=True
        )
        self.hibiki_zero = Model(folder / "hibiki-zero", seeded.SMALL_HIBIKI_ZERO)
        self.personaplex = Model(folder / "personaplex", seeded.SMALL_PERSONAPLEX)
        self.stt = Model(folder / "stt", seeded.SMALL_STT)
        self.tts = Model(folder / "tts", seeded.SMALL_TTS, guidance=True)
        self.tts_voices = Model(folder / "tts-voices", seeded.SMALL_TTS_VOICES)
