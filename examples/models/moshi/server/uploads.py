# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""An uploaded file through a stream, by the path that `run` takes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import IO, Any

from ..common.audio.reading import Audio, open_audio
from ..common.errors import MoshiError, Worded
from ..common.results import Output
from .refusal import Refusal, shown, string
from .stream import Stream

_NAME = "the file"


class Upload:
    audio: Audio

    def __init__(
        self, stream: Stream, form: Mapping[str, str], file: IO[bytes]
    ) -> None:
        self._stream, self._file = stream, file
        self._track = string(form, "track", "") or None
        if self._track and not re.fullmatch(r"[\w-]{1,16}", self._track):
            message = f"track must be a number or a language, not {shown(self._track)}"
            raise Refusal(message, param="track")
        self.warnings: list[str] = []

    def outputs(self, **options: Any) -> Iterator[Output]:
        """The first is empty, and comes once the file and the stream are open."""
        try:
            self._check_length()
            self.warnings.clear()
            with self._open() as self.audio:
                self._stream.open(**options)
                yield Output()
                yield from self.audio.through(self._stream.feed)
        except MoshiError as error:
            if isinstance(error, Refusal) or _NAME not in str(error):
                raise
            raise Refusal(error.worded(_as_field), param="file") from error

    def _check_length(self) -> None:
        """A header may be wrong, or count gaps that are skipped, so the packets decide."""
        with self._open() as audio:
            if (audio.seconds or 0) > self._stream.max_duration:
                for so_far in accumulate(audio.packet_seconds()):
                    self._stream.check_duration(so_far)

    def _open(self) -> AbstractContextManager[Audio]:
        def warn(line: Worded) -> None:
            self.warnings.append(line.worded(_as_field))

        self._file.seek(0)
        path, rate = f"/dev/fd/{self._file.fileno()}", self._stream.served.sample_rate
        return open_audio(path, rate, self._track, warn, _NAME)


def _as_field(name: str, _: str) -> str:
    return name
