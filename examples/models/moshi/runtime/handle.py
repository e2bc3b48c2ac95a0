# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The life of a pointer into the runner, which any thread may close at any time."""

import atexit
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ..common.errors import MoshiError

_OWNER = 0  # among the users, until it closes; no thread has this id

_live: set["Handle"] = set()
_handles: weakref.WeakSet["Handle"] = weakref.WeakSet()  # freed ones too
_exiting = threading.Event()


class Handle:
    """Counts the calls that use `pointer`, and frees it after the last of them."""

    def __init__(
        self, owner: object, what: str, free: Callable[[ctypes.c_void_p], None]
    ) -> None:
        self._pointer, self._what, self._free = ctypes.c_void_p(), what, free
        self._users = [_OWNER]
        self._make_locks()
        _live.add(self)
        _handles.add(self)
        weakref.finalize(owner, self.close).atexit = False
        if _exiting.is_set() and threading.current_thread() != threading.main_thread():
            self.close()

    def _make_locks(self) -> None:
        self._lock = threading.RLock()  # a signal handler may close
        self._freed = threading.Event()
        self._turns: dict[str, AbstractContextManager[bool]] = {}

    def turn(self, purpose: str) -> AbstractContextManager[bool]:
        """The lock by which calls for one purpose take turns."""
        return self._turns.setdefault(purpose, threading.RLock())

    @property
    def nested(self) -> bool:
        """Whether this thread is in a second call, as a signal handler may be."""
        return self._users.count(threading.get_ident()) > 1

    @property
    def closed(self) -> bool:
        return _OWNER not in self._users

    def check(self) -> None:
        if self.closed:
            raise MoshiError(f"the {self._what} is closed") from None

    @contextmanager
    def kept(self, or_null: bool = False) -> Iterator[ctypes.c_void_p]:
        """The pointer, for the block. Once closed it is an error, or else null."""
        user = threading.get_ident()
        with self._lock:
            counted = not self.closed
            if counted:
                self._users.append(user)
        if not counted:
            if not or_null:
                self.check()
            yield ctypes.c_void_p()
            return
        try:
            yield self._pointer
        finally:
            self._leave(user)

    def close(self) -> None:
        """Waits for the calls of other threads."""
        self._leave(_OWNER)
        if threading.get_ident() not in self._users:
            self._freed.wait()

    def _leave(self, user: int) -> None:
        with self._lock:
            if user not in self._users:
                return
            self._users.remove(user)
            if self._users:
                return
            # So that it never waits for itself.
            self._users.append(threading.get_ident())
        try:
            self._free(self._pointer)
        finally:
            self._users.clear()
            _live.discard(self)
            self._freed.set()

    def _forget_other_threads(self) -> None:
        """If one of them was to free the pointer, or had begun to, it is left."""
        self._make_locks()
        ours = (_OWNER, threading.get_ident())
        self._users = [user for user in self._users if user in ours]
        if not self._users:
            self._freed.set()


def _after_fork() -> None:
    for handle in list(_handles):
        handle._forget_other_threads()


os.register_at_fork(after_in_child=_after_fork)


@atexit.register
def _close_all() -> None:
    """The runner's threads end with the process, so no frame or load may outlast this."""
    _exiting.set()
    for handle in list(_live):
        handle.close()
