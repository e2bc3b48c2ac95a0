# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""What a client has sent, and the model has yet to take."""

import asyncio
import os
import pickle
import tempfile
import time
from typing import Any

from .refusal import Refusal

_MEMORY_BYTES = 4 << 20


class Backlog:
    """It overflows to a temporary file, so that the socket is always read, pings and all."""

    def __init__(self, most_bytes: float) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)
        self._most_bytes, self._next = most_bytes + _MEMORY_BYTES, 0
        self._waiting = asyncio.Semaphore(0)

    def put(self, item: Any) -> None:
        if self._file.seek(0, os.SEEK_END) - self._next > self._most_bytes:
            raise Refusal("too many messages are waiting; send fewer", "too_large")
        pickle.dump((item, time.monotonic()), self._file)
        self._waiting.release()

    @property
    def empty(self) -> bool:
        return self._waiting.locked()

    async def get(self) -> tuple[Any, float]:
        """The oldest item, and when it came."""
        await self._waiting.acquire()
        self._file.seek(self._next)
        item, arrived = pickle.load(self._file)
        self._next = self._file.tell()
        if self.empty:
            self._next = self._file.seek(0)
            self._file.truncate()
        return item, arrived

    def close(self) -> None:
        self._file.close()
