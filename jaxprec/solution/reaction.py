"""The force that a support exerts: the residual before the constraints, summed over its unknowns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import fem, linalg
from jaxprec.equations.schemes import INCREMENTAL
from jaxprec.errors import InputError, SingularError
from jaxprec.fem import restate
from jaxprec.fem.integral import Integral, unconstrained_residual
from jaxprec.fem.space import Space
from jaxprec.functions import Differentiable, Interpolated, Raised
from jaxprec.kernels import kernel, scatter_add
from jaxprec.linalg.arrays import placed
from jaxprec.linalg.solver import LinearSolver
from jaxprec.mapping import pointwise
from jaxprec.mesh import Where
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.solution import timeline
from jaxprec.solution.contents import Contents
from jaxprec.solution.supports import Seam, support
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.typing import PyTree

Solve = Callable[[np.ndarray], np.ndarray]

BALANCED = 1e-11  # of the reactions: a smaller sum of the free equations is worth no further factorisation


def reaction(system: System, solution: Contents, where: Where) -> np.ndarray:
    """The reaction of the support `where`, (components,), or for a march (times, components)."""
    system, solution = _raised(_matched(system, solution), solution)
    residuals = Residuals(system, solution)
    shares, seams = support(system, residuals.spaces, where)

    def at(time: float | None) -> np.ndarray:
        total = np.bincount(system.components, shares * residuals.balanced(time))
        return np.asarray(total + residuals.across(seams, residuals.inputs(time)))

    return at(None) if solution.times is None else np.stack([at(time) for time in solution.times])


def traced(system: System, solution: Contents, where: Where) -> PyTree:
    """The `reaction` of a steady solution whose values are traced.

    The free equations hold, so they may join the sum with any weights. Linear ones make it smooth in the
    values, and the same at every degree.
    """
    function = solution.function
    assert isinstance(function, Differentiable)
    if solution.times is not None or function.nodes is not None:
        raise InputError(
            "The reaction of a march, or on a mesh that moves, cannot be traced. Integrate the flux."
        )
    with jax.ensure_compile_time_eval():
        system = replace(_matched(system, replace(solution, args={})), args=solution.args)
        system = _raised(system, solution)[0]
        residuals = Residuals(system, solution)
        interpolant = system.interpolant
        assert isinstance(interpolant, fem.Interpolant)
        shares, seams = support(system, residuals.spaces, where)
        linear = replace(interpolant, fields=tuple((1, size) for size in residuals.sizes))
        lifted = linear.transfer(interpolant) @ (interpolant.transfer(linear) @ shares)
        shares = np.where(residuals.discretisation.constraints.row_of < system.size, lifted, shares)
    inputs = replace(ResidualArgs.steady(function.unbatched[0]), args=current(system.args))
    free = _free(jax.lax.optimization_barrier(placed(residuals.discretisation.integrals)), inputs)
    total = jax.ops.segment_sum(shares * free[:-1], system.components, system.dofs.outputs)
    return total + residuals.across(seams, inputs)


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
        return [space for space, _ in self.system.interpolant.spaces]

    @property
    def sizes(self) -> list[int]:
        return list(self.system.dofs.fields.values())

    def inputs(self, time: float | None) -> ResidualArgs:
        """The residual's arguments at one time of a march, or with None of a steady solution."""
        states = self._states(time)
        t = np.array(time or 0.0)
        return ResidualArgs(
            tuple(states), tuple(self._slopes), t, states[0], t, np.ones(()), current(self.system.args)
        )

    def balanced(self, time: float | None) -> np.ndarray:
        """The residual (N,), after the linearised step that makes it vanish at the free unknowns.

        For a family or a network that step is the error that is left. A classical solution has little, but
        in a march its highest time derivative is found from the equations, and so is the scheme's.
        """
        inputs = self.inputs(time)
        free, misses = _residuals(self.discretisation, inputs)
        if self.discretisation.is_incremental and isinstance(self.solution.function, Interpolated):
            return free
        if isinstance(self.solution.function, Interpolated):
            is_free = self.discretisation.constraints.row_of == np.arange(len(free))
            misses[~is_free] = 0
            imbalance = abs(np.bincount(self.system.components, misses)).max()
            held = abs(np.bincount(self.system.components, free * ~is_free)).max()
            allowed = BALANCED * (1e3 if self.solution.report.preconditioner else 1)  # if it was iterated
            if imbalance <= allowed * max(held, 1e-3 * abs(free).sum()):
                return free
        if not self._last or not self._is_constant:
            self._assemble(inputs)
        return free - self._last["free"] @ self._last["solve"](misses)

    def across(self, seams: list[Seam], inputs: ResidualArgs) -> PyTree:
        """What the tractions at a support's `seams` add to its reaction, (components,)."""
        total: PyTree = np.zeros(sum(self.sizes))
        for seam, integral in product(seams, self.discretisation.integrals):
            space = self.spaces[seam.field]
            mesh = space.mesh
            cells, sides = np.divmod(seam.facets, len(mesh.reference_cell.facets))
            is_inside = np.isin(cells, integral.cells.number) & (integral.dim == mesh.dim)
            if not is_inside.any():
                continue
            cells, sides = cells[is_inside], sides[is_inside]
            facets = integral.on_facets(self.system.interpolant, cells, sides, integral.degree + 6)
            tests = facets.basis.tables[seam.field][sides, :, 0]
            shares = np.einsum("kqn,kn->kq", tests, seam.shares[space.cell_nodes[cells]])
            weights = np.isin(seam.facets[is_inside], seam.support_facets)[:, None] - shares
            traction = _tractions(facets, inputs, weights.ravel())[seam.field][seam.component]
            total = total + traction * np.eye(len(total))[sum(self.sizes[: seam.field]) + seam.component]
        return total

    def _states(self, time: float | None) -> np.ndarray:
        """u, u_t and u_tt, (3, N)."""
        solution = self.solution
        times = solution.times
        if time is None or times is None:
            return np.eye(3, 1) @ solution.level_values[:1]
        if not self.discretisation.is_incremental:
            return timeline.states(solution, time)
        level = int(np.searchsorted(times, time))
        previous = max(level - 1, 0)
        coefficients = np.array(INCREMENTAL.coefficients([np.diff(times)[previous]])[0])
        return coefficients @ solution.level_values[[previous, level]]

    @cached_property
    def _slopes(self) -> np.ndarray:
        """How u, u_t and u_tt change with the step."""
        times = self.solution.times
        function = self.solution.function
        if isinstance(function, Interpolated):
            return np.eye(3)[max(self.system.evolution.orders)]
        return np.eye(3)[0] if times is None else ((function.levels - 1) / np.ptp(times)) ** np.arange(3)

    @cached_property
    def _is_constant(self) -> bool:
        return self.system.is_linear and not any(form.depends_on_time() for form in self.discretisation.forms)

    def _assemble(self, inputs: ResidualArgs) -> None:
        """Keep the unconstrained Jacobian and a solver for the constrained one, unless they are unchanged."""
        entries, matrix = _jacobians(self.discretisation, inputs)
        if np.array_equal(entries, self._last.get("entries", ())):
            return
        rows, columns = np.hstack([integral.couplings() for integral in self.discretisation.integrals])
        A = linalg.to_scipy(matrix)
        dofs = self.system.dofs
        solve = (_inverse if self._slopes[0] else _mass_inverse)(A, dofs.points, dofs.components)
        free = sp.coo_array((np.asarray(entries), (rows, columns)), A.shape)
        self._last.update(entries=entries, free=free, solve=solve)


def _inverse(A: sp.csr_array, points: np.ndarray, components: np.ndarray) -> Solve:
    return LinearSolver(points, components).inverse(A).solve


def _mass_inverse(M: sp.csr_array, points: np.ndarray, components: np.ndarray) -> Solve:
    """M⁻¹ on the unknowns that have inertia, or zero if the equations do not determine their rates."""
    selection = sp.eye_array(M.shape[0], format="csr")[M.diagonal() != 0]
    kept = selection.indices
    try:
        solve = _inverse((selection @ M @ selection.T).tocsr(), points[kept], components[kept])
    except SingularError:
        return np.zeros_like
    return lambda b: selection.T @ solve(selection @ b)


def _residuals(discretisation: fem.Discretisation, inputs: ResidualArgs) -> tuple[np.ndarray, np.ndarray]:
    """The residual before and after the constraints."""
    free = _free(discretisation.integrals, inputs)
    return free[:-1], discretisation.constraints.residual(inputs, free)


def _free(integrals: list[Integral], inputs: ResidualArgs) -> PyTree:
    """The residual before the constraints, (N + 1,)."""
    return unconstrained_residual(integrals, replace(inputs, derivatives=()))


def _jacobians(discretisation: fem.Discretisation, inputs: ResidualArgs) -> tuple[np.ndarray, PyTree]:
    """The entries of the element matrices, and the constrained Jacobian."""
    constraints = discretisation.constraints
    unused = np.zeros(len(inputs.new) + 1)
    parts = [
        integral.added(inputs, np.arange(integral.entries), unused, np.zeros(integral.entries + 1))[1][:-1]
        for integral in discretisation.integrals
    ]
    entries = np.concatenate(parts)
    data = scatter_add(constraints.constraint_entries(inputs), constraints.slot_of, entries)
    return entries, constraints.matrix(inputs, data)


@kernel
def _tractions(facets: Integral, inputs: ResidualArgs, factors: jax.Array) -> list[jax.Array]:
    """For each field, the integral of its flux through some facets, times `factors` at their points."""
    states, weights, at = facets.sampled(inputs)
    flux = pointwise(facets.form.integrand.flux, states, replace(at, _normal=None))
    normals = (weights * factors)[:, None, None] * at.normal[..., None]
    return [(normals * part[:, 1 : 1 + normals.shape[1]]).sum(axis=(0, 1)) for part in flux]


def _raised(system: System, solution: Contents) -> tuple[System, Contents]:
    """The system and the solution, on the mesh and at the degree that the solve reached."""
    interpolant = solution.on_final_mesh().interpolant
    assert interpolant is not None and system.interpolant is not None
    extra = solution.raised_by
    if solution.report.trained_degrees:
        extra = max(solution.report.trained_degrees.values()) - max(system.interpolant.degrees)
    mesh = solution.trained_on or interpolant.mesh
    if isinstance(mesh, RefinedMesh):
        refined = RefinedMesh.of(system.interpolant.mesh, mesh.division, midpoints=mesh.midpoints)
        system = restate.refined(system, refined)
    elif not extra:
        return system, solution
    system = system.raised(extra)
    function = solution.function
    if isinstance(function, Raised):
        function = Interpolated(function.values, system.interpolant)
    return system, replace(solution, function=function, dofs=system.dofs, nodal=None)


def _matched(system: System, solution: Contents) -> System:
    """The system with what the solution has chosen or recovered, or an error if that is another system's."""
    if not isinstance(system.discretisation, fem.Discretisation) or system.discretisation.is_strong:
        raise InputError(
            "A reaction needs a weak form, from fem.system: a strong form's or a bare matrix's row at a "
            "Dirichlet node is no force. Integrate the flux: sol.integrate(law, on=...)."
        )
    chosen = {
        name: solution.args[name] for name in [*system.ranges, *system.inferred] if name in solution.args
    }
    if system.geometry and chosen:
        system = system.at(**chosen)
    x = solution.dofs.points
    slack = 1e-6 * np.ptp(x, axis=0).max() * bool(solution.ranges)  # a family's shape is interpolated
    if (
        list(solution.dofs.fields.values()) != list(system.dofs.fields.values())
        or x.shape != system.points.shape
        or abs(x - system.points).max() > slack
        or (solution.times is not None) != system.is_time_dependent
    ):
        raise InputError(f"The solution is not one of {system}: its fields, its nodes or its time differ.")
    for name in system.args.keys() & solution.args.keys() - chosen.keys():
        stated, solved = (jax.tree.leaves(args[name]) for args in (system.args, solution.args))
        if callable(system.args[name]):
            continue
        if len(stated) != len(solved) or not all(map(np.array_equal, stated, solved)):
            raise InputError(
                f"The solution is for another {name!r} than the system's. Use the system that was solved."
            )
    return replace(system, args=system.args | chosen)
