"""One function of space and time, as the solution of a march."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from jaxprec import files
from jaxprec.functions.function import FieldFunction, Loader
from jaxprec.linalg.matrices import is_traced
from jaxprec.typing import Arrays, Header, Numbers

if TYPE_CHECKING:
    from flax import nnx

INSTANT = 1e-5  # of the span: the step of the central differences in time, whose error is about its square


@dataclass(frozen=True, eq=False)
class SpaceTime(FieldFunction):
    """A function whose last coordinate is time. Its levels are its values at some `times`."""

    kind = "space-time"
    whole: FieldFunction
    times: np.ndarray

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.times)

    @property
    def size(self) -> int:
        return self.whole.size

    @property
    def net(self) -> nnx.Module | None:
        return self.whole.net

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        return self._at(points, np.full(len(points), self.times[-1]), shift, np.zeros(len(points)))

    def level(self, k: int) -> SpaceTime:
        return replace(self, times=self.times[[k]])

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        xp = jnp if is_traced(step) else np
        lengths = xp.asarray(np.diff(self.times))
        return self._at(points, xp.asarray(self.times)[step], shift, share * lengths[step])

    def around(self, time: float) -> SpaceTime:
        """The function with three levels close around a `time`, which give its derivatives there."""
        return replace(self, times=time + INSTANT * np.ptp(self.times) * np.array([-1, 0, 1]))

    def to_arrays(self) -> tuple[Header, Arrays]:
        header, arrays = self.whole.stored()
        return {"whole": header}, files.prefixed("whole", arrays) | {"times": self.times}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> SpaceTime:
        return cls(loader.load(header["whole"], files.unprefixed("whole", arrays)), arrays["times"])

    def _at(self, points: Numbers, times: Numbers, shift: Numbers | float, later: Numbers) -> Numbers:
        """The values at `points + shift`, at the times `times + later`, (n,)."""
        if not is_traced((points, times, shift, later)):
            return self.whole(np.c_[points, times + later])
        xp = jnp if is_traced((points, times)) else np
        shifts = jnp.c_[jnp.broadcast_to(shift, points.shape), later]
        return self.whole(xp.c_[points, times], shifts)
