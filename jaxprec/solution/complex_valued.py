"""A complex solution: a view of the real one in which each component is a real and an imaginary part."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.solution.laws import Law
from jaxprec.solution.solution import Solution
from jaxprec.system import At, System
from jaxprec.system.complex_valued import joined, recast
from jaxprec.typing import Numbers, Points, PyTree


def presented(solution: Solution) -> Solution:
    """The solution as its user sees it: complex, if its unknowns are real and imaginary parts."""
    return recast(ComplexSolution, solution) if solution.dofs.are_parts else solution


class ComplexSolution(Solution):
    """A solution with complex values, gradients, fluxes and integrals. Pictures and exports show parts."""

    @cached_property
    def parts(self) -> Solution:
        """The real solution of twice the components."""
        return recast(Solution, self)

    @cached_property
    def values(self) -> np.ndarray:
        return joined(self.parts.values)

    @property
    def points(self) -> np.ndarray:
        return self.parts.points[..., ::2, :]

    @property
    def components(self) -> np.ndarray:
        return self.parts.components[::2] // 2

    @property
    def fields(self) -> dict[str, int]:
        return {name: size // 2 for name, size in self.parts.fields.items()}

    def __call__(self, points: Points, **parameters: ArrayLike) -> Numbers:
        return joined(self.parts(points, **parameters))

    def grad(self, points: Points) -> Numbers:
        return joined(self.parts.grad(points), -2)

    def flux(self, points: Points, law: Law, *others: Any, **named: Any) -> PyTree:
        return self.parts.flux(points, _of_parts(law), *others, **named)

    def integrate(self, integrand: Law, on: Where | None = None, **named: Any) -> PyTree:
        return self.parts.integrate(_of_parts(integrand), on, **named)

    def export(
        self, path: str | PathLike[str], *, overwrite: bool = False, derived: Mapping[str, Law] | None = None
    ) -> None:
        def shown(law: Law) -> Law:
            if not callable(law):
                return law
            return lambda u, at: jax.tree.map(_shown, _of_parts(law)(u, at))

        if isinstance(derived, Mapping):
            derived = {name: shown(law) for name, law in derived.items()}
        super().export(path, overwrite=overwrite, derived=derived)

    def by_name(self, points: np.ndarray) -> dict[str, np.ndarray]:
        shown: dict[str, np.ndarray] = {}
        for name, parts in self.parts.by_name(points).items():
            shown |= {f"{name}.{part}": values for part, values in _shown(joined(parts)).items()}
        return shown

    def final(self, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
        return joined(self.parts.final(name, points, is_rate))

    def matching(self, name: str, size: int, what: str, by_name: bool) -> str:
        raise InputError(
            f"{what} is a complex solution, and the problem is real. Give it a complex term or value."
        )

    def reaction_in(self, system: System, where: Where) -> np.ndarray:
        return joined(self.parts.reaction_in(system, where))


def _of_parts(law: Law) -> Law:
    """A `law` of complex fields, as one of their parts. What is no function is left to be refused later."""

    def whole(parts: jax.Array) -> jax.Array:
        return joined(parts, 0)[0] if len(parts) == 2 else joined(parts, 0)

    def real_law(u: PyTree, at: At) -> PyTree:
        return law(jax.tree.map(whole, u), at)

    return real_law if callable(law) else law


def _shown(values: PyTree) -> PyTree:
    """Complex `values` as real arrays by name. Real ones stay as they are."""
    if not jnp.iscomplexobj(values):
        return values
    return {"real": values.real, "imag": values.imag, "abs": abs(values)}
