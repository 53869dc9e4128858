"""Where a run's time goes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter


class Clock:
    """Charges each moment to the innermost open phase. Time in the phase None is not counted."""

    def __init__(self, spent: dict[str, float]) -> None:
        self._spent: defaultdict[str | None, float] = defaultdict(float, spent.items())
        self._phase: str | None = "set-up"
        self._since = perf_counter()
        self.on_phase: Callable[[str | None], object] = lambda name: None

    @contextmanager
    def phase(self, name: str | None) -> Iterator[None]:
        outer = self._phase
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def read(self) -> dict[str, float]:
        """The seconds of each phase so far."""
        self._switch(self._phase)
        return {name: seconds for name, seconds in self._spent.items() if name is not None}

    def resume(self, spent: dict[str, float]) -> None:
        """Go on from the times of an earlier process, as if it had never stopped."""
        self._spent = defaultdict(float, spent.items())
        self._since = perf_counter()

    def _switch(self, name: str | None) -> None:
        now = perf_counter()
        self._spent[self._phase] += now - self._since
        self._phase = name
        self._since = now
        self.on_phase(name)
