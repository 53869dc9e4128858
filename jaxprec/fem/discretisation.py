"""The sum of a weak form's integrals, under its constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from operator import or_
from typing import Self

import jax
import numpy as np
from jax.experimental.sparse import BCOO

from jaxprec import memory, system
from jaxprec.fem.field import Field, State
from jaxprec.fem.form import Form
from jaxprec.fem.integral import Integral
from jaxprec.fem.space import Space, cell_unknowns, local_size
from jaxprec.kernels import array_module
from jaxprec.mesh import Mesh
from jaxprec.system.at import Values
from jaxprec.typing import Numbers, PyTree

BYTES_PER_ENTRY = 15  # of the element matrices: its place in the matrix, and its share of that
SMALLER = "Use a coarser mesh or a lower degree."


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discretisation(system.Discretisation):
    """A weak form on a mesh: its integrals, and the constraints on its unknowns."""

    integrals: list[Integral]  # over the domain, and then those of `on` and `between`
    constraints: system.Constraints
    is_strong: bool = field(default=False, metadata={"static": True})  # whether `fem.strong` made it

    @classmethod
    def of(
        cls,
        integrals: list[Integral],
        fields: Sequence[Field],
        spaces: Sequence[Space],
        example: Values,
        is_strong: bool,
    ) -> Self:
        constraints = system.Constraints.build(
            fields, spaces, partial(_couplings, integrals, spaces), example
        )
        return cls(integrals, constraints, is_strong)

    @property
    def is_incremental(self) -> bool:
        return any(form.reads_old for form in self.forms)

    @property
    def why_unrefinable(self) -> str | None:
        fields = self.forms[0].fields
        jets, tests, _ = self.forms[0].frozen.reads
        if self.is_incremental or any(isinstance(unknown, State) for unknown in fields):
            return "The system has a history, which is bound to its steps and its quadrature points."
        forms_between = [integral.form for integral in self.integrals if integral.between]
        for k, unknown in enumerate(fields):
            has_gradient = unknown.degree or jets[k].grad or tests[k].grad
            is_constant = unknown.support.sharing == "none" and not has_gradient
            if is_constant and any(form.frozen.reads[0][k].val for form in forms_between):
                return (
                    f"Field {unknown.name!r} is of degree 0, and the form has no term in its gradient, which "
                    "a higher degree would need."
                )
        return None

    @property
    def forms(self) -> list[Form]:
        return [integral.form for integral in self.integrals]

    def linearise(self, inputs: system.ResidualArgs) -> tuple[Numbers, BCOO | None]:
        constraints = self.constraints
        residual = array_module().zeros(len(constraints.row_of) + 1)
        data = constraints.constraint_entries(inputs) if inputs.derivatives else None
        ends = np.cumsum([0, *(integral.entries for integral in self.integrals)]).tolist()
        for integral, (start, stop) in zip(self.integrals, pairwise(ends), strict=True):
            slots = None if data is None else constraints.slot_of[start:stop]
            residual, data = integral.added(inputs, slots, residual, data)
        residual = constraints.residual(inputs, residual)
        return residual, None if data is None else constraints.matrix(inputs, data)

    @property
    def can_split(self) -> bool:
        """Whether no periodic side is turned or scaled, which folds distant equations into one another."""
        return self.constraints.twist is None

    def restricted(self, is_own: np.ndarray, layers: int, interpolant: PyTree) -> Self:
        constraints = self.constraints

        def cells_of(is_kept: np.ndarray) -> list[np.ndarray]:
            """For each integral, whether each of its cells adds to a kept row."""
            is_used = np.append(is_kept, False)[constraints.row_of]
            return [reduce(or_, is_used[integral.cells.unknowns.T]) for integral in self.integrals]

        is_kept = is_own.copy()
        for _ in range(layers):
            reached = [
                integral.cells.unknowns[chosen]
                for integral, chosen in zip(self.integrals, cells_of(is_kept), strict=True)
            ]
            is_kept[constraints.originals[is_kept[constraints.images]]] = True
            for unknowns in reached:
                is_kept[unknowns] = True
        integrals = [
            replace(integral, cells=integral.cells.chosen(interpolant.cells, chosen))
            for integral, chosen in zip(self.integrals, cells_of(is_kept), strict=True)
        ]
        couplings = partial(_couplings, integrals, [space for space, _ in interpolant.spaces])
        return replace(self, integrals=integrals, constraints=constraints.coupled(couplings, is_kept))

    def entry_count(self, interpolant: PyTree, extra: int) -> float:
        mesh = interpolant.mesh
        return len(mesh.cells) * local_size(mesh.reference_cell, self.forms[0].fields, extra) ** 2

    def raised(self, interpolant: PyTree, extra: int) -> tuple[Self, list[np.ndarray]]:
        """The discretisation at `extra` degrees more, and each field's nodes there.

        `at.h` shrinks as the inverse inequality asks, so that penalties and stabilisation keep working.
        """
        fields = tuple(f.raised(extra) for f in self.forms[0].fields)
        require_memory(interpolant.mesh, fields)
        spaces = [space for space, _ in interpolant.spaces]
        unknowns = cell_unknowns([f.size for f in fields], spaces)
        degree = max(f.degree for f in fields)
        scale = ((degree - extra + 1) / (degree + 1)) ** 2

        def raised(integral: Integral) -> Integral:
            form = replace(integral.form, fields=fields)
            integral = replace(integral, form=form, scale=scale * integral.scale)
            rule = max(integral.degree + 2 * extra, 2 * degree + 1)
            return integral.restated(interpolant.cells, [space.element for space in spaces], unknowns, rule)

        discretisation = self.of(
            list(map(raised, self.integrals)),
            self.constraints.frozen_fields(fields),
            spaces,
            self.forms[0].example,
            self.is_strong,
        )
        return discretisation, [space.points for space in spaces]


def _couplings(integrals: list[Integral], spaces: Sequence[Space]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the element matrices' entries, in shapes that broadcast together."""
    entries = sum(integral.entries for integral in integrals)
    memory.require(BYTES_PER_ENTRY * entries, f"Assembling {entries:.1e} entries", SMALLER)
    has_regions = any(len(space.outside) for space in spaces)
    if not has_regions and not any(integral.between for integral in integrals):
        unknowns = np.concatenate([integral.cells.unknowns for integral in integrals])
        return unknowns[:, :, None], unknowns[:, None]
    rows, columns = np.hstack([integral.couplings() for integral in integrals])
    is_outside = [
        np.isin(np.arange(len(space.points)), space.outside).repeat(unknown.size)
        for space, unknown in zip(spaces, integrals[0].form.fields, strict=True)
    ]
    # An unknown outside its region is held at zero. Its column moves to its own row, which is dropped.
    is_dropped = np.concatenate(is_outside)[columns]
    return np.asarray(np.where(is_dropped, columns, rows)), columns


def require_memory(mesh: Mesh, fields: Sequence[Field]) -> None:
    """Refuse a problem if even one process's share of its element matrices cannot fit in memory."""
    local = local_size(mesh.reference_cell, fields)
    what = f"Assembling {len(mesh.cells)} cells of {local} unknowns each"
    memory.require(BYTES_PER_ENTRY * len(mesh.cells) * local**2 / jax.process_count(), what, SMALLER)
