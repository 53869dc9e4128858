"""From a field's Dirichlet values, pins, floating parts and periodic sides to the unknowns that they hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.system.at import Values
from jaxprec.system.data import Place
from jaxprec.system.field import Field, Value
from jaxprec.system.given import Given
from jaxprec.system.missing import STAYS_REAL, MissingFeature
from jaxprec.system.periodic import Periodic
from jaxprec.system.residual import ResidualArgs
from jaxprec.system.twist import TwistedSides
from jaxprec.typing import PyTree


class Space(Protocol):
    """The nodes that carry one field."""

    @property
    def points(self) -> np.ndarray: ...

    def nodes(self, where: Where) -> np.ndarray: ...


@runtime_checkable
class MeshSpace(Protocol):
    """A `Space` whose nodes lie in cells, which `geometry=` may have moved."""

    @property
    def unmoved(self) -> np.ndarray: ...

    @property
    def outside(self) -> np.ndarray:
        """The one node that the cells outside the field's region share, (1,), or none."""

    def places(self, nodes: np.ndarray) -> Place: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prescribed:
    """One Dirichlet or pinned value, and the unknowns that take it."""

    points: PyTree  # (k, d), traced if `geometry=` moves them
    unknowns: np.ndarray  # (k, size); N where the component is free or a later condition wins
    value: Given
    places: Place | None = None  # of the points in a mesh, which saves searching it for a `PerNode`

    def at(self, inputs: ResidualArgs) -> Any:
        """The values (k, size) at the time at which the constraints hold."""
        return self.value.at(inputs.args, self.points, inputs.end, self.places, "A Dirichlet value")


@dataclass(frozen=True, eq=False)
class FieldConditions:
    """One field's conditions, in terms of the system's unknowns.

    Attributes:
        unknowns: by the name of each of the system's fields, the numbers of its unknowns, (nodes, size).
        example: ones, in the shapes of what `at.args` holds.
    """

    field: Field
    space: Space
    unknowns: dict[str, np.ndarray]
    example: Values

    def prescribed(self) -> list[Prescribed]:
        """The field's Dirichlet values, and then its pins."""
        held = [(self._nodes(where), value) for where, value in self.field.dirichlet.items()]
        held += [(self._pinned_node(point, value), value) for point, value in self.field.pins]
        return [self._prescribe(nodes, value) for nodes, value in held]

    def zero_outside(self) -> list[Prescribed]:
        """For a field on a region, the condition that holds it at zero elsewhere."""
        if isinstance(self.space, MeshSpace) and len(self.space.outside):
            return [self._prescribe(self.space.outside, 0.0)]
        return []

    def equal_pairs(self) -> list[np.ndarray]:
        """Pairs (k, 2) of equal unknowns: with a `Number` on a floating part, or across periodic sides."""
        pairs = [self._floating_pairs(where, name) for where, name in self.field.floating]
        if not self._is_twisted:
            pairs += [_pairs(*self._matched_unknowns(sides)) for sides in self._periodic]
        return pairs

    def twisted_sides(self) -> list[TwistedSides]:
        """All the field's periodic sides if any is turned or scaled, and otherwise none."""
        if not self._is_twisted:
            return []
        return [TwistedSides(*self._matched_unknowns(sides), self._matrix(sides)) for sides in self._periodic]

    @property
    def _numbers(self) -> np.ndarray:
        return self.unknowns[self.field.name]

    @property
    def _periodic(self) -> list[Periodic]:
        return list(map(Periodic.of, self.field.tied_sides))

    @property
    def _is_twisted(self) -> bool:
        return not all(sides.is_plain for sides in self._periodic)

    @property
    def _unmoved(self) -> np.ndarray:
        """The nodes before any `geometry=`, to which the user's pins and periodic sides refer."""
        return self.space.unmoved if isinstance(self.space, MeshSpace) else self.space.points

    def _nodes(self, where: Where) -> np.ndarray:
        nodes = self.space.nodes(where)
        if not len(nodes):
            raise InputError(
                f"Field {self.field.name!r} has no node on {where!r}. Either that part misses the field's "
                "region, or the degree is 0: then impose the value by a term, on={part: form}."
            )
        return nodes

    def _pinned_node(self, given: Any, value: Value) -> np.ndarray:
        """The node (1,) that is nearest to the `given` point."""
        point = np.atleast_1d(np.asarray(given, float))
        # A pin from `Constraints.frozen_fields` is at a node that has already moved.
        points = self.space.points if isinstance(value, Given) else self._unmoved
        low, high = points.min(axis=0), points.max(axis=0)
        if point.shape != low.shape or not (abs(2 * point - low - high) <= 1.02 * (high - low)).all():
            raise InputError(
                f"Field {self.field.name!r} is pinned at {point}, but the domain spans {low} to {high}."
            )
        distances = np.linalg.norm(points - point, axis=1)
        if isinstance(self.space, MeshSpace):
            distances[self.space.outside] = np.inf
        return distances.argmin(keepdims=True)

    def _prescribe(self, nodes: np.ndarray, value: Value) -> Prescribed:
        space = self.space
        given = Given.of(self.field, value, space.points.shape[1], self.example)
        size = sum(numbers.size for numbers in self.unknowns.values())
        unknowns = np.where(given.free, size, self._numbers[nodes])
        places = space.places(nodes) if self.example and isinstance(space, MeshSpace) else None
        return Prescribed(space.points[nodes], unknowns, given, places)

    def _floating_pairs(self, where: Where, name: str) -> np.ndarray:
        """Each unknown on a part, paired with that of the `Number` of this `name`."""
        if name not in self.unknowns or self.unknowns[name].shape[1] != self.field.size:
            raise InputError(
                f"Field {self.field.name!r} equals the Number {name!r} on {where!r}, so that must be among "
                "the system's fields, and have the same shape."
            )
        return _pairs(self._numbers[self._nodes(where)], self.unknowns[name][:1])

    def _matched_unknowns(self, sides: Periodic) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns (k, size) on the first and on the second side, in matching order."""
        second = self.space.nodes(sides.second)
        first = sides.matched(self._unmoved, self.space.nodes(sides.first), second)
        return self._numbers[first], self._numbers[second]

    def _matrix(self, sides: Periodic) -> np.ndarray:
        field = self.field
        if np.iscomplexobj(sides.factor) and not field.are_parts:
            raise MissingFeature(
                "complex", f"Field {field.name!r} has a complex periodic factor. {STAYS_REAL}"
            )
        return sides.matrix(field.size, self.space.points.shape[1], field.are_parts)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(first, second), axis=-1).reshape(-1, 2)
