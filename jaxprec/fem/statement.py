"""A problem's fields and forms as the user states them, and the integrals that they make on a mesh."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxprec.elements.nearest import Nearest
from jaxprec.errors import InputError
from jaxprec.fem import complex_valued, facets, spacetime
from jaxprec.fem.discretisation import Discretisation, require_memory
from jaxprec.fem.facets import Between
from jaxprec.fem.field import Field, State
from jaxprec.fem.form import Form, WeakForm
from jaxprec.fem.integral import Integral
from jaxprec.fem.integrand import Jet
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import Selections, Space, cell_unknowns, isoparametric
from jaxprec.mesh import Mesh, SpaceTimeMesh, Where
from jaxprec.system import At, DofMap, Periodic, as_fields
from jaxprec.system.at import Values

BetweenForms = WeakForm | Mapping[Any, WeakForm]


class Term(NamedTuple):
    """A form, and where it is integrated.

    Attributes:
        function: the user's form.
        label: what messages call the term.
        cells: (k,), or between cells (k, 2).
        entities: in each cell, the number of the facet or the vertex. None for the whole cell.
        sides: 0 in cells and at points, 1 on a boundary, and 2 between cells.
        between: for a term between cells, which facets it is over.
    """

    function: WeakForm
    label: str
    cells: Any
    entities: np.ndarray | None = None
    sides: int = 0
    between: Between | None = None


@dataclass(frozen=True)
class Statement:
    """The arguments of `fem.system`. If it `is_strong`, its term between cells is for second derivatives."""

    fields: Field | Sequence[Field]
    form: WeakForm
    on: Mapping[Where, WeakForm] | None
    between: BetweenForms | None
    quadrature: int | None
    is_strong: bool = False

    def on_mesh(
        self, mesh: Mesh, example: Values, are_parts: bool = False
    ) -> tuple[Discretisation, DofMap, Interpolant]:
        """Discretise the problem on a mesh.

        `example` has the shapes of the args. With `are_parts` the problem is complex, and each unknown
        becomes a real and an imaginary part.
        """
        fields = as_fields(self.fields, Field)
        degree = self._quadrature_degree(fields)
        state_element = Nearest(mesh.reference_cell, degree)
        fields = tuple(replace(f, element=state_element) if isinstance(f, State) else f for f in fields)
        if isinstance(mesh, SpaceTimeMesh):
            fields = tuple(map(spacetime.field, fields))
        stated = fields  # as the user's forms see them
        if are_parts:
            fields = tuple(map(complex_valued.field, fields))
        cells = isoparametric(mesh, (f.degree for f in fields))
        require_memory(cells, fields)
        elements_and_sizes = tuple((f.element or f.degree, f.size) for f in fields)
        interpolant = Interpolant(mesh, elements_and_sizes, supports=tuple(f.support for f in fields))
        spaces = [Space(cells, f.element or f.degree, interpolant.selections, f.support) for f in fields]
        elements = [space.element for space in spaces]
        unknowns = cell_unknowns([f.size for f in fields], spaces)

        def integral(term: Term) -> Integral:
            function = self._of_tuples(term, stated)
            if isinstance(mesh, SpaceTimeMesh):
                function = spacetime.form(function)
            if are_parts:
                function = complex_valued.form(function, stated * max(term.sides, 1))
            form = Form.traced(function, fields, term.label, mesh.dim, term.sides, example)
            return Integral.over(
                form, cells, elements, unknowns, degree, term.cells, term.entities, term.between
            )

        label = "The equation" if self.is_strong else "The weak form"
        main = integral(Term(_with_updates(self.form, stated, self.fields), label, slice(None)))
        terms = list(self._on_parts(cells, stated))
        if not self.is_strong or any(jet.second for jet in main.form.frozen.reads[0]):
            terms += self._between_cells(cells, stated, interpolant.selections)
        integrals = [main, *map(integral, terms)]
        _refuse_inertia_with_history(integrals)
        dofs = replace(DofMap.of(fields, [space.points for space in spaces]), are_parts=are_parts)
        return Discretisation.of(integrals, fields, spaces, example, self.is_strong), dofs, interpolant

    def _quadrature_degree(self, fields: Sequence[Field]) -> int:
        if self.quadrature is None:
            return 2 * max(f.degree for f in fields) + 1
        if not isinstance(self.quadrature, int) or self.quadrature < 0:
            raise InputError(f"quadrature={self.quadrature!r} is no polynomial degree.")
        return self.quadrature

    def _of_tuples(self, term: Term, fields: Sequence[Field]) -> WeakForm:
        """A term's form as a function of the tuples of all the jets, however the user's takes them."""
        if not callable(term.function):
            raise InputError(f"{term.label} must be a function (u, v, at), not {term.function!r}.")
        is_single = isinstance(self.fields, Field)
        if term.between:
            return facets.paired(term.function, fields[0] if is_single else fields)
        return partial(_of_one_field, term.function) if is_single else term.function

    def _on_parts(self, mesh: Mesh, fields: Sequence[Field]) -> Iterator[Term]:
        """The terms of `on`."""
        for where, function in (self.on or {}).items():
            label = f"The term on {where!r}"
            region = mesh.region(where)
            vertices = mesh.vertices(where) if region is None else None
            if region is not None:
                yield Term(function, label, region)
            elif vertices is not None:
                yield Term(function, label, *vertices)
            elif all(f.on is None for f in fields):
                yield Term(function, label, *mesh.facets(where), sides=1)
            else:
                yield from _on_facets_of_regions(mesh, where, function, label)

    def _between_cells(self, mesh: Mesh, fields: Sequence[Field], selections: Selections) -> Iterator[Term]:
        """The terms of `between`. An interface's goes before a region's, and both before that of `...`."""
        forms: Mapping[Any, WeakForm]
        if self.between is None:
            forms = {}
        elif isinstance(self.between, Mapping):
            forms = self.between
        else:
            forms = {...: self.between}
        periodic = tuple(dict.fromkeys(Periodic.of(sides) for f in fields for sides in f.periodic))
        if not forms and any(f.periodic and not f.continuous for f in fields):
            raise InputError("Only terms between= can join the periodic sides of a discontinuous field.")
        for part, function in forms.items():
            is_interface = part is not ... and mesh.region(part) is None
            if not is_interface and not all(sides.is_plain for sides in periodic):
                raise InputError(
                    "Terms between cells, which a strong form has too, cannot cross periodic sides that are "
                    "turned or scaled. Use a weak form of continuous fields."
                )
            others = [other for other in forms if other not in (..., part)]
            excluded = [other for other in others if part is ... or mesh.region(other) is None]
            between = Between(part) if is_interface else Between(part, tuple(excluded), periodic)
            cells, sides = between.cells_and_sides(mesh, selections)
            if is_interface and len(cells) < len(mesh.facets(part)[0]):
                raise InputError(
                    f"between= names {part!r}, where not every facet has a cell on each side. A term on the "
                    "boundary goes into on=."
                )
            label = "The term between cells" + ("" if part is ... else f" of {part!r}")
            yield Term(function, label, cells, sides, sides=2, between=between)


def _on_facets_of_regions(mesh: Mesh, where: Where, function: WeakForm, label: str) -> Iterator[Term]:
    """A term of `on` over facets, where some field lives in one region.

    On an interface such a field may live on either side, so the inner facets get a term that sees both.
    """
    cells, sides = mesh.facets(where)
    inner = Between(where)
    inner_cells, inner_sides = inner.cells_and_sides(mesh, None)
    per_cell = len(mesh.reference_cell.facets)
    is_outer = ~np.isin(cells * per_cell + sides, inner_cells[:, 0] * per_cell + inner_sides[:, 0])
    if is_outer.any():
        yield Term(function, label, cells[is_outer], sides[is_outer], sides=1)
    if len(inner_cells):
        yield Term(facets.from_inside(function), label, inner_cells, inner_sides, sides=2, between=inner)


def _of_one_field(form: WeakForm, u: tuple[Jet], v: tuple[Jet], at: At) -> object:
    return form(u[0], v[0], at)


def _with_updates(form: WeakForm, fields: Sequence[Field], given: Field | Sequence[Field]) -> WeakForm:
    """The form, plus the equations that set each `State` to its update at the quadrature points."""
    states = {k: field for k, field in enumerate(fields) if isinstance(field, State)}
    if not states or not callable(form):
        return form
    if isinstance(given, Field):
        raise InputError("A State is the memory of other fields. Give it in a list with them.")

    def updating(u: Sequence[Jet], v: Sequence[Jet], at: At) -> Any:
        total = form(u, v, at)
        for k, state in states.items():
            new = state.evaluate(partial(state.update, u), at)[0]
            total += jnp.vdot(v[k].val, u[k].val.ravel() - new)
        return total

    return updating


def _refuse_inertia_with_history(integrals: list[Integral]) -> None:
    forms = [integral.form for integral in integrals]
    has_history = any(form.reads_old for form in forms)
    has_inertia = any(jet.rates[1] for form in forms for jet in form.frozen.reads[0])
    if has_history and has_inertia:
        raise InputError(
            "A system that reads `old` takes implicit Euler steps, which have no u.dtt. Add a field for u.dt."
        )
