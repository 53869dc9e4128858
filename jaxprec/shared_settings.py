"""Changing a setting of the whole process for a while, from any number of threads."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class Shared:
    """A context that the first thread to come enters, and that the last to go leaves."""

    def __init__(self, context: Callable[[], AbstractContextManager]) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._users = 0
        self._stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._context())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()
