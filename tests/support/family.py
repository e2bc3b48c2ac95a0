# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A small seeded member of each branch of the family, exported in float on first use."""

from functools import cached_property, partial

from examples.models.moshi import export
from testbed import seeded


class Model:
    def __init__(self, root, name, config, lora=False, mimi=None, **options):
        self.config, self._options = config, options
        self._folder, self._lora = root / name, lora
        self._mimi = mimi or seeded.small_mimi([8, 6, 5, 4])

    @cached_property
    def checkpoint(self):
        return seeded.write_checkpoint(
            self._folder / "checkpoint", self.config, self._mimi
        )

    @cached_property
    def adapter(self):
        path = self._folder / "lora.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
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
    """Features share a model where they can, and models share small Hibiki's codec."""

    def __init__(self, folder):
        model = partial(Model, folder)
        self.hibiki_2b = model("2b", seeded.SMALL_HIBIKI_2B, lora=True, guidance=True)
        self.hibiki_zero = model("zero", seeded.SMALL_HIBIKI_ZERO)
        self.personaplex = model(
            "personaplex",
            seeded.SMALL_PERSONAPLEX,
            mimi=seeded.small_mimi([32, 30], bins=2048),
        )
        self.stt = model("stt", seeded.SMALL_STT)
        self.tts = model("tts", seeded.SMALL_TTS, guidance=True)
        self.tts_voices = model("tts-voices", seeded.SMALL_TTS_VOICES)
        least = seeded.small_mimi([32, 30], n_residual_layers=0, true_skip=1)
        least["transformer"].update(context=2, layer_scale=None)
        self.odd = model("odd", seeded.SMALL_ODD, mimi=least)
