"""A progress bar whose clock keeps running while one long call, such as a factorisation, holds the run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event, Thread
from typing import Any

from tqdm import tqdm

TICK = 1.0  # seconds


@contextmanager
def progress_bar(what: str, is_wanted: bool | None = None, **settings: Any) -> Iterator[tqdm]:
    """A bar labelled `what`, with tqdm's `settings`. If `is_wanted` is None it shows only on a terminal."""
    is_over = Event()

    def tick() -> None:
        while not bar.disable and not is_over.wait(TICK):
            bar.update(0)

    hidden = None if is_wanted is None else not is_wanted
    with tqdm(desc=what, disable=hidden, leave=False, miniters=0, **settings) as bar:
        ticker = Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield bar
        finally:
            is_over.set()
            ticker.join()


def assembling() -> AbstractContextManager[tqdm]:
    """A clock for the assembly of a system, which appears only once that has taken a while."""
    return progress_bar("assembling", delay=2 * TICK, bar_format="{desc} [{elapsed}]")
