"""The force that a support exerts: the residual before the constraints, summed over its unknowns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import fem, linalg
from jaxprec.elements import quadrature
from jaxprec.equations import Step
from jaxprec.errors import InputError, SingularError
from jaxprec.fem.space import Space
from jaxprec.functions import Places
from jaxprec.kernels import scattered
from jaxprec.linalg import krylov, solve_on_host
from jaxprec.linalg.cheapest import multigrid_if_cheaper
from jaxprec.local.blend import combined
from jaxprec.local.enriched import FACTORED, Solve
from jaxprec.local.fluxes import Fluxes
from jaxprec.local.function import LocalFunction
from jaxprec.local.sampling import Sample
from jaxprec.local.variational import Variational
from jaxprec.mesh import Where
from jaxprec.solution import timeline
from jaxprec.solution.contents import Contents
from jaxprec.solution.supports import Seam, support
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.typing import Numbers, PyTree

BALANCED = 1e-11  # of the reactions: a smaller sum of the free equations is worth no further factorisation


def reaction(system: System, solution: Contents, where: Where) -> np.ndarray:
    """(components,), or for a march (times, components)."""
    residuals = Residuals(_matched(system, solution), solution)
    shares, seams = support(system, residuals.spaces, where)

    def at(time: float | None) -> np.ndarray:
        total = np.bincount(system.components, shares * residuals.balanced(time))
        for seam in seams:
            total[sum(residuals.sizes[: seam.field]) + seam.component] += residuals.across(seam, time)
        return total

    return at(None) if solution.times is None else np.stack([at(time) for time in solution.times])


@dataclass(frozen=True, eq=False)
class Residuals:
    """A system's equations before their constraints, at a solution."""

    system: System
    solution: Contents
    _last: dict[str, PyTree] = field(default_factory=dict)  # the matrices, which a march may keep

    @cached_property
    def discretisation(self) -> fem.Discretisation:
        assert isinstance(self.system.discretisation, fem.Discretisation)
        return self.system.discretisation

    @cached_property
    def spaces(self) -> list[Space]:
        assert isinstance(self.system.interpolant, fem.Interpolant)
        return [Space(self.system.interpolant.mesh, element) for element, _ in self.system.interpolant.fields]

    @property
    def sizes(self) -> list[int]:
        return list(self.system.dofs.fields.values())

    def balanced(self, time: float | None) -> np.ndarray:
        """The residual (N,), after the linearised step that makes it vanish at the free unknowns.

        For patches or a network that step is the error that is left. A direct solution has only rounding, but
        in a march its highest time derivative is found from the equations, and so is the scheme's.
        """
        levels, table = self._shares(time)
        states, t = table @ self.solution.level_values[levels], np.array(time or 0.0)
        slopes = self._slopes
        inputs = ResidualArgs(
            tuple(states), tuple(slopes), t, states[0], t, np.ones(()), current(self.system.args)
        )
        if isinstance(self.solution.function, LocalFunction):
            free, misses = self._of_patches(levels, table, t)
        else:
            free, misses = map(np.array, _residuals(self.discretisation, inputs))
        if not self.solution.function.is_traceable:
            is_free = self.discretisation.constraints.row_of == np.arange(len(free))
            misses[~is_free] = 0
            left, held = (
                abs(np.bincount(self.system.components, x)).max() for x in (misses, free * ~is_free)
            )
            if left <= BALANCED * max(held, 1e-3 * abs(free).sum()):
                return free
        if not self._last or not self._is_constant:
            self._assemble(inputs)
        return free - self._last["free"] @ self._last["solve"](misses)

    def across(self, seam: Seam, time: float | None) -> float:
        """What the traction adds to a support's reaction at a seam."""
        space, total = self.spaces[seam.field], 0.0
        xi, weights = quadrature.on_facets(
            space.mesh.reference_cell, self.discretisation.integrals[0].degree + 6
        )
        cells, sides = np.divmod(seam.facets, len(xi))
        for integral, fluxes in zip(self.discretisation.integrals, self._fluxes, strict=True):
            is_inside, width = np.isin(cells, integral.cells.number), integral.form.width
            first = width * sum(self.sizes[: seam.field]) + seam.component
            for side in () if integral.form.on_facets or integral.at_points else np.unique(sides[is_inside]):
                chosen = is_inside & (sides == side)
                sample = Sample(space.mesh, cells[chosen], xi[side], weights, side)
                normal, sample.normal = sample.normal, None
                flux = fluxes(sample, self._states(sample, time, width), time or 0.0, sample.h)
                traction = (normal * flux[first :: self.sizes[seam.field]][1 : 1 + space.mesh.dim]).sum(
                    axis=0
                )
                shares = seam.shares[space.cell_nodes[sample.cells]] @ space.element.tabulate(xi[side])[0].T
                total += (
                    sample.weights * traction * (np.isin(seam.facets[chosen], seam.own)[:, None] - shares)
                ).sum()
        return total

    def _shares(self, time: float | None) -> tuple[np.ndarray, np.ndarray]:
        return (np.zeros(1, int), np.eye(3, 1)) if time is None else timeline.shares(self.solution, time)

    def _states(self, sample: Sample, time: float | None, width: int) -> np.ndarray:
        """The forms' z for u and its time derivatives, (3, z, k, q). Second derivatives are left at zero."""
        shape, points = sample.weights.shape, sample.x.reshape(len(sample.x), -1).T
        places = Places(sample.cells.repeat(shape[1]), np.tile(sample.xi, (shape[0], 1)))
        if time is None:
            jets = np.multiply.outer([1, 0, 0], self.solution.jets(points, places).T)
        else:
            levels, table = self._shares(time)
            jets = np.einsum("ol,plcj->ojcp", table, self.solution.function.jets(points, levels, places))
        jets = np.pad(jets, [(0, 0), (0, width - jets.shape[1]), (0, 0), (0, 0)])
        return np.hstack(
            [jet.reshape(3, -1, *shape) for jet in np.split(jets, np.cumsum(self.sizes)[:-1], 2)]
        )

    def _of_patches(
        self, levels: np.ndarray, table: np.ndarray, t: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The residual with their own derivatives, before and after the constraints."""
        variational, function = self._variational, self.solution.function
        assert isinstance(function, LocalFunction)
        own = [variational.covers.weights(function.heads[k]) for k in levels]
        step, rows = Step(np.eye(3)[::-1], t, t), [combined(row, own) for row in table[::-1]]
        functions, jumps = variational.states(step, rows)
        states = partial(variational.quadrature.states, functions=functions, jumps=jumps)
        free = variational.tests.free_residual(variational.quadrature, states, float(t))
        return free, variational.constrained(free, rows[-1], variational.covers.at_nodes(rows[-1]), float(t))

    @cached_property
    def _variational(self) -> Variational:
        return Variational(self.system, [0.0 if self.solution.times is None else self.solution.times[0]])

    @cached_property
    def _fluxes(self) -> list[Fluxes]:
        return [Fluxes(current(self.system.args), form, ()) for form in self.discretisation.forms]

    @cached_property
    def _slopes(self) -> np.ndarray:
        """How u, u_t and u_tt change with the step."""
        times, function, order = (
            self.solution.times,
            self.solution.function,
            max(self.system.evolution.orders),
        )
        if not function.is_traceable:
            return np.eye(3)[order]
        return np.eye(3)[0] if times is None else ((function.levels - 1) / np.ptp(times)) ** np.arange(3)

    @cached_property
    def _is_constant(self) -> bool:
        return self.system.is_linear and not any(form.depends_on_time() for form in self.discretisation.forms)

    def _assemble(self, inputs: ResidualArgs) -> None:
        entries, matrix = _jacobians(self.discretisation, inputs)
        if np.array_equal(entries, self._last.get("entries", ())):
            return
        places = tuple(
            map(np.concatenate, zip(*(i.couplings() for i in self.discretisation.integrals), strict=True))
        )
        A, dofs = linalg.to_scipy(matrix), self.system.dofs
        solve = (_inverse if self._slopes[0] else _mass_inverse)(A, dofs.points, dofs.components)
        self._last.update(
            entries=entries, free=sp.coo_array((np.asarray(entries), places), A.shape), solve=solve
        )


def _inverse(A: sp.csr_array, points: np.ndarray, components: np.ndarray) -> Solve:
    if A.shape[0] <= FACTORED[points.shape[1]]:
        return linalg.lu(A).solve
    P = multigrid_if_cheaper(A, points, components) or linalg.ilu(A)
    return lambda b: krylov.solve(lambda x: solve_on_host(P, A @ x), solve_on_host(P, b), 1e-10)


def _mass_inverse(M: sp.csr_array, points: np.ndarray, components: np.ndarray) -> Solve:
    """On the unknowns that have inertia. If the equations do not determine their rates, nothing changes."""
    own = sp.eye_array(M.shape[0], format="csr")[M.diagonal() != 0]
    try:
        solve = _inverse((own @ M @ own.T).tocsr(), points[own.indices], components[own.indices])
    except SingularError:
        return np.zeros_like
    return lambda b: own.T @ solve(own @ b)


def _residuals(discretisation: fem.Discretisation, inputs: ResidualArgs) -> tuple[Numbers, Numbers]:
    """Before and after the constraints."""
    free = np.zeros(len(inputs.new) + 1)
    for integral in discretisation.integrals:
        free, _ = integral.added(inputs, None, free, None)
    return free[:-1], discretisation.constraints.residual(inputs, free)


def _jacobians(discretisation: fem.Discretisation, inputs: ResidualArgs) -> tuple[np.ndarray, PyTree]:
    """The entries of the element matrices, and the constrained Jacobian."""
    unused, constraints = np.zeros(len(inputs.new) + 1), discretisation.constraints
    parts = [
        integral.added(inputs, np.arange(integral.entries), unused, np.zeros(integral.entries + 1))[1][:-1]
        for integral in discretisation.integrals
    ]
    entries = np.concatenate(parts)
    return entries, constraints.matrix(
        scattered(constraints.own_entries(inputs), constraints.slot_of, entries)
    )


def _matched(system: System, solution: Contents) -> System:
    """The system with what the solution has chosen or recovered, or an error if that is another system's."""
    if not isinstance(system.discretisation, fem.Discretisation):
        raise InputError(
            "A reaction needs a weak form, from fem.system: a stencil's or a bare matrix's row at a "
            "Dirichlet node is no force. On a grid, integrate the flux: sol.integrate(law, on=...)."
        )
    chosen = {
        name: solution.args[name] for name in [*system.ranges, *system.inferred] if name in solution.args
    }
    system, x = system.at(**chosen) if system.geometry and chosen else system, solution.dofs.points
    slack = 1e-6 * np.ptp(x, axis=0).max() * bool(solution.ranges)  # a family's shape is interpolated
    if (
        list(solution.dofs.fields.values()) != list(system.dofs.fields.values())
        or x.shape != system.points.shape
        or abs(x - system.points).max() > slack
        or (solution.times is not None) != system.is_time_dependent
    ):
        raise InputError(f"The solution is not one of {system}: its fields, its nodes or its time differ.")
    for name in system.args.keys() & solution.args.keys() - chosen.keys():
        own, its = (jax.tree.leaves(args[name]) for args in (system.args, solution.args))
        if not callable(system.args[name]) and not (
            len(own) == len(its) and all(map(np.array_equal, own, its))
        ):
            raise InputError(
                f"The solution is for another {name!r} than the system's. Use the system that was solved."
            )
    return replace(system, args=system.args | chosen)
