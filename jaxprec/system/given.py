"""A value that the user gives for a field: on the boundary, at a pin or at the start."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax
import numpy as np
from jax.tree_util import Partial

from jaxprec.frozen import Frozen
from jaxprec.kernels import BOUNDARY_POINTS, array_module, is_tracing, over_rows
from jaxprec.linalg.matrices import is_traced
from jaxprec.system.at import At, Values
from jaxprec.system.data import Place
from jaxprec.system.field import Field, Value
from jaxprec.system.point_args import PointArgs, read_args, without_functions
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Given:
    """A boundary, pinned or initial value, frozen as it was when its system was built.

    Attributes:
        value: an array (size,), or a function of the args, the point and the time.
        free: which components were given as None.
    """

    value: Frozen | Numbers
    free: tuple[bool, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, owner: Field, value: Value, dim: int, example: Values) -> Given:
        """Freeze a value of the field `owner`. Tracing it also checks its shape, and finds the Nones."""
        if isinstance(value, Given):
            return value
        if isinstance(value, float) and not owner.shape:  # which needs no check
            return cls(np.array([value]), (False,))
        free = np.zeros(owner.size, bool)

        def evaluate(args: Values, x: jax.Array, t: jax.Array) -> jax.Array:
            components, is_none = owner.evaluate(value, At(x, t, _args=args))
            free[:] = is_none
            return components

        function = Frozen(evaluate, example, np.zeros(dim), np.zeros(()))
        if callable(value) or is_traced(value):
            return cls(function, tuple(free.tolist()))
        numbers = jax.tree.map(lambda x: 0.0 if x is None else x, value, is_leaf=lambda x: x is None)
        return cls(np.broadcast_to(np.array(numbers, float), owner.shape).ravel(), tuple(free.tolist()))

    @property
    def depends_on_time(self) -> bool:
        if not isinstance(self.value, Frozen):
            return False
        _, _, reads_time = self.value.reads
        return reads_time

    def at(self, args: Values, points: Numbers, time: Numbers, places: Place | None, label: str) -> Numbers:
        """The values (n, size) at some nodes (n, d). `label` is what an error calls the value."""
        function = self.value
        if not isinstance(function, Frozen):
            return array_module().broadcast_to(function, (len(points), len(self.free)))
        args = read_args(args, function.reads[0], label)
        if not is_tracing():
            function = function.promoted(without_functions(args), points, time)
        shared, data = PointArgs.split(args, places and (lambda: places))
        at_node = Partial(_at_node, function, shared, array_module().asarray(time, float))
        return over_rows(at_node, [points, data], BOUNDARY_POINTS)


def _at_node(function: Frozen, args: PointArgs, time: jax.Array, x: jax.Array, data: PyTree) -> jax.Array:
    return function(args.at(x, data), x, time)
