"""The Solution: a function on the domain, with its values at the unknowns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec import memory
from jaxprec.errors import InputError
from jaxprec.functions import Differentiable, Member, Places, Trajectory, differentiated
from jaxprec.kernels import is_tracing
from jaxprec.linalg.arrays import placed
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh, Where
from jaxprec.mesh.locate import nearest
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.parametric.expansion import Expansion
from jaxprec.solution import integrals, laws, members, reaction, transfer
from jaxprec.solution.contents import Contents
from jaxprec.solution.laws import Law
from jaxprec.system import System
from jaxprec.system.at import REGIONS
from jaxprec.system.data import mesh_data
from jaxprec.system.source import Source
from jaxprec.typing import Numbers, Points, PyTree

if TYPE_CHECKING:
    from flax import nnx
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Contents, Source):
    """What `solve` and `load` return. Call it on points.

    Attributes:
        report: why the run stopped, its estimated error, the quality of P, and its times.
        times: the time levels of a march, or None.
        args: by name, what an inverse problem has recovered: numbers, and functions from points (n, d)
            to (n,). Of a family, each parameter's `Range`, or its value once that is chosen. The
            system's fixed numbers are here too.
        function: the `FieldFunction` that it evaluates, with a level for each time.

    Example:
        >>> sol = jp.solve(system)
        >>> sol([[0.5, 0.5]]).shape, sol.grad([[0.5, 0.5]]).shape
        ((1, 1), (1, 1, 2))
    """

    @cached_property
    def values(self) -> np.ndarray:
        """The value of each unknown in the matrix's order, (N,), or after a march (len(times), N)."""
        if members.is_traced_member(self):
            return members.at_nodes(self)[1]
        if self.pieces is not None and self.times is not None:
            remedy = "Keep fewer times, or call the solution at the points that you need."
            memory.require(16 * len(self.times) * len(self.dofs), "The values at every time", remedy)
            return self.pieces.combined(self.level_values, self.times)
        return self.level_values[..., 0, :] if self.times is None else self.level_values

    @property
    def points(self) -> np.ndarray:
        """(N, d) the coordinates of each unknown. After a march that changed its mesh, on the last one."""
        if isinstance(self.function, Differentiable):
            return placed(self.dofs.points) if self.function.points is None else self.function.points
        return members.at_nodes(self)[0] if members.is_traced_member(self) else self.dofs.points

    @property
    def components(self) -> np.ndarray:
        """(N,) which column of `sol(points)` each unknown is a value of."""
        return self.dofs.components

    @property
    def fields(self) -> dict[str, int]:
        """The number of components of each field, in the order of the columns."""
        return dict(self.dofs.fields)

    @property
    def net(self) -> nnx.Module | None:
        """A copy of the trained network, or of a march's last, without the scaling. None if there is none."""
        return self.function.level(-1).net

    @property
    def mesh(self) -> Mesh | None:
        """The mesh that the solve ended on, which `tol` may have refined. A bare matrix has none."""
        interpolant = members.on_host(self).on_final_mesh().interpolant
        if interpolant is None:
            return None
        return interpolant.mesh.plain() if isinstance(interpolant.mesh, RefinedMesh) else interpolant.mesh

    def at(self, /, **parameters: ArrayLike) -> Solution:
        """One member of a family, which is differentiable in the `parameters`.

        With traced parameters, the member's `values` and `points` follow them, at nodes that move with a
        shape. With plain ones, its report has its own estimated error, and a moved shape has its own mesh.

        Example:
            >>> family.at(k=2.0).plot()
        """
        return members.specialised(members.chosen(self, parameters))

    def estimate(self, /, **parameters: ArrayLike) -> Numbers:
        """The error of one member of a family, from its own equations, which costs a solve.

        For traced values, and after loading, it is interpolated between the members that were checked.

        Example:
            >>> error = family.estimate(k=2.0)
        """
        return members.measured_errors(members.chosen(self, parameters)).max()

    def __call__(self, points: Points, **parameters: ArrayLike) -> Numbers:
        """Points (n, d) to values (n, components), or one point (d,) to (components,).

        After a march, time is one more column, the last. It works under jit, vmap and grad, where a time out
        of range gives NaN. The result is a JAX array in the caller's precision, except that a direct solution
        gives NumPy's float64 for plain points. A family takes its parameters by name.
        """
        if parameters:
            return members.chosen(self, parameters)(points)
        x = self._checked(points)
        values = self._evaluate(x.reshape(-1, x.shape[-1]), np.zeros(x.shape[-1]))
        return values if x.ndim == 2 else values[0]

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file at exactly `path`, atomically.

        Unless `overwrite` is set, a file already there is kept under a numbered name, with a warning.
        """
        from jaxprec.solution import storage  # which imports Flax

        storage.write(Path(path), members.on_host(self), overwrite)

    def plot(self, at: Sequence[float] | None = None) -> Figure:
        """A Matplotlib figure with a row of pictures for each component.

        Args:
            at: the times to show, or in 3D the last coordinate of each slice. By default three. A 3D march
                shows its middle slice at each time.
        """
        from jaxprec.solution.plot import fields  # Matplotlib is slow to import

        return fields(members.on_host(self).on_final_mesh(), at)

    def plot_error(self) -> Figure:
        """A Matplotlib figure of the final mesh, with each cell in the colour of its estimated error."""
        from jaxprec.solution.plot import errors

        return errors(self.on_final_mesh())

    def plot_convergence(self) -> Figure:
        """A Matplotlib figure of the relative residual against time."""
        from jaxprec.solution.plot import convergence

        return convergence(self.report)

    def export(
        self, path: str | PathLike[str], *, overwrite: bool = False, derived: Mapping[str, Law] | None = None
    ) -> None:
        """Write the fields on the mesh for ParaView: a ".vtu" file, or for a march ".pvd" or ".xdmf".

        `derived` names further quantities, such as `{"stress": law}`, each a function `(u, at)` as in `flux`.
        """
        from jaxprec.solution.export import export  # meshio is imported only by those who need it

        export(members.on_host(self).on_final_mesh(), Path(path), overwrite, derived)

    def grad(self, points: Points) -> Numbers:
        """The derivatives (n, components, d) at points (n, d). After a march, time is the last.

        A network is differentiated exactly. A direct solution has the slopes of its elements or stencils.
        """
        x = self._checked(points)
        rows = x.reshape(-1, x.shape[-1])
        if self.times is not None and len(self.times) == 1:
            raise InputError("grad includes the rate, which needs two kept times or more.")
        if not self.function.runs_on_host(rows):
            gradients = jax.jacfwd(partial(self._evaluate, rows))(jnp.zeros(x.shape[-1]))
        else:
            gradients = self.jets(np.asarray(rows))[..., 1:]
        return gradients if x.ndim == 2 else gradients[0]

    def flux(self, points: Points, law: Law) -> PyTree:
        """`law(u, at)` at each of `points` (n, d), such as `lambda u, at: -k(at.x) * u.grad`.

        As in a weak form, u has `val` and `grad`, after a march `dt`, and is a tuple for several fields.

        Returns:
            What `law` returns, with a leading axis of length n. Of a direct solution, NumPy's float64.

        Example:
            >>> heat_flux = sol.flux(points, lambda u, at: -2.0 * u.grad)
        """
        x = self._checked(points)
        evaluate = laws.over_points(self, law, self.dofs.dim)
        x = x.reshape(-1, x.shape[-1])
        places = None
        if self.interpolant and mesh_data(self.args) and not is_traced(x) and np.isfinite(x).all():
            mesh = self.interpolant.mesh
            if isinstance(self.function, Differentiable) and self.function.nodes is not None:
                return members.on_host(self).flux(x, law)
            places = nearest(mesh, np.asarray(x[:, : self.dofs.dim]))  # far faster than JAX
        if is_tracing() or not self.function.runs_on_host(x):
            return evaluate(jnp.dstack([self(x), self.grad(x)]), x, None, None, places)
        with jax.enable_x64(True):
            return jax.device_get(evaluate(self.jets(np.asarray(x)), x, None, None, places))

    def integrate(
        self,
        integrand: Law,
        on: Where | None = None,
        *,
        time: ArrayLike | None = None,
        during: tuple[float, float] | bool | None = None,
        quadrature: int | None = None,
    ) -> PyTree:
        """The integral of `integrand(u, at)`, where u and `at` are as in a weak form.

        Args:
            integrand: returns a number, an array or a pytree of them.
            on: a region, a boundary or an interface, with `at.normal`, or named points, whose values are
                summed. By default the domain.
            time: of a march, one time or several. By default each of `times`.
            during: of a march, `(first, last)` or True for all of it, to integrate over time too.
            quadrature: the polynomial degree that is integrated exactly.

        Returns:
            What `integrand` returns, in NumPy's float64, or under a transformation in JAX. For several times,
            with a leading axis over them.

        Example:
            >>> outflow = sol.integrate(lambda u, at: -u.grad @ at.normal, on="right")
        """
        return integrals.integrate(self.on_final_mesh(), integrand, on, time, during, quadrature)

    @property
    def has_rate(self) -> bool:
        return self.times is not None or self.space < self.dofs.dim

    def final(self, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
        with jax.ensure_compile_time_eval():
            return transfer.final(members.on_host(self), name, points, is_rate)

    def reaction_in(self, system: System, where: Where) -> np.ndarray:
        if isinstance(self.function, Differentiable) and is_traced(self.function.values):
            return reaction.traced(system, self, where)
        with jax.enable_x64(True):
            return reaction.reaction(system, members.on_host(self), where)

    def jets(self, points: np.ndarray, places: Places | None = None) -> np.ndarray:
        if is_traced([self.args[name] for name in self.ranges]):
            raise InputError("This runs on the host, and takes a family's member outside jit, vmap and grad.")
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            if self.times is None and self._evaluate is self.function:
                return self.function.jets(points, np.zeros(1, int), places)[:, 0]
            return differentiated(self._evaluate, points)

    def by_name(self, points: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(np.asarray(self(points), float), np.cumsum(list(self.fields.values()))[:-1], axis=1)
        recovered = {
            name + " (recovered)" * (name in self.fields): np.asarray(arg(points), float)[:, None]
            for name, arg in self.args.items()
            if callable(arg)
        }
        deviations = {
            f"{name} deviation": np.asarray(arg.deviation(points), float)[:, None]
            for name, arg in self.args.items()
            if getattr(arg, "root", None) is not None
        }
        shares = {
            f"{name} prior share": np.asarray(arg.prior_share(points), float)[:, None]
            for name, arg in self.args.items()
            if getattr(arg, "prior", None) is not None
        }
        return dict(zip(self.fields, parts, strict=True)) | recovered | deviations | shares

    def _checked(self, points: Points) -> Numbers:
        traced = is_traced(points)
        x = (jnp if traced else np).asarray(points, float)
        dim = self.dofs.dim + (self.times is not None)
        if x.ndim not in (1, 2) or x.shape[-1] != dim:
            last = "" if self.times is None else " Time is the last column."
            raise InputError(
                f"Expected points of shape (n, {dim}), or one of shape ({dim},), not {x.shape}.{last}"
            )
        if traced and not self.function.is_traceable:
            raise InputError(f"A function of kind {self.function.kind!r} cannot run under jit, vmap or grad.")
        if self.function.runs_on_host(x) and not np.isfinite(x).all():
            raise InputError("A direct solution takes finite points.")
        return x

    @property
    def _evaluate(self) -> Callable[[Numbers, Numbers], Numbers]:
        """From points and a shift of them to the values: see `FieldFunction.__call__`."""
        mu = members.coordinates(self) if self.ranges else None
        if self.times is not None:
            return Trajectory(self.function, self.times, self.pieces)
        if mu is None or isinstance(self.function, Expansion):
            return self.function
        return Member(self.function, mu)

    def __repr__(self) -> str:
        span = ""
        if self.times is not None:
            steps = self.report.time_steps or len(self.times) - 1
            span = f", {steps} steps from t = {self.times[0]:g} to {self.times[-1]:g}"
        lines = [f"Solution of {', '.join(self.fields)} in {self.dofs.dim}D{span}", self.report]
        lines += [f"{name:<16} {value}" for name, value in self.args.items() if not name.startswith(REGIONS)]
        return "\n".join(map(str, lines))
