"""The pressure of an enclosed flow, whose level only a pin sets.

Its equations sum to the net flux through the boundary, and the pin takes the place of one of them. So any net
flux by which the patches miss their boundary values would be a point source at the pin, and shift the whole
pressure. It is spread over the domain instead, as a Lagrange multiplier for the mean pressure would do.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxprec import fem
from jaxprec.elements import quadrature
from jaxprec.local.sampling import Sample
from jaxprec.local.weak import Quadrature, TestSpace


@dataclass(frozen=True)
class Enclosed:
    """One such field.

    Attributes:
        field: its place among the system's fields.
        flux: the derivative of the sum of its equations in the constrained unknowns, (N,).
        source: an even one of total 1, in the constrained equations, (N,).
    """

    field: int
    flux: np.ndarray
    source: np.ndarray

    @classmethod
    def all(
        cls, given: fem.Discretisation, tests: TestSpace, rule: Quadrature, time: float
    ) -> list[Enclosed]:
        fields, rows, size = given.forms[0].fields, given.constraints.row_of, tests.starts[-1]
        pinned = [k for k, f in enumerate(fields) if len(f.pins) == f.size == 1 and not f.dirichlet]
        if len(fields) == 1 or not pinned:
            return []
        with np.errstate(all="ignore"):
            matrix, found = tests.matrices(rule, [{}] * rule.orders, [], time)[0], []
        for k in pinned:
            flux = matrix.processes.sum(matrix.part[tests.starts[k] : tests.starts[k + 1]].sum(axis=0))
            if abs(np.bincount(rows, flux)[:size]).max() < 1e-8 * abs(flux).max():
                source = np.bincount(rows, even_source(tests, k))[:size]
                found.append(cls(k, flux * (rows != np.arange(size)), source))
        return found

    def excess(self, tests: TestSpace, free: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """What to take off a constrained `residual`, given the `free` one."""
        return self.source * (total(tests, self.field, free) - self.flux @ residual)


def total(tests: TestSpace, field: int, free: np.ndarray) -> np.ndarray:
    return free[tests.starts[field] : tests.starts[field + 1]].sum(axis=0)


def even_source(tests: TestSpace, field: int) -> np.ndarray:
    """The free residual (N,) of a source that is spread evenly over one field, and sums to 1."""
    space, cells = tests.spaces[field], np.arange(len(tests.spaces[field].mesh.cells))
    xi, weights = quadrature.on_cell(space.mesh.reference_cell, space.degree)
    masses = Sample(space.mesh, cells, xi, weights).weights @ space.element.tabulate(xi)[0]
    return np.bincount(tests.unknowns(field, cells).ravel(), masses.ravel(), tests.starts[-1]) / masses.sum()
