"""A finite-element system, prepared for polynomial patches."""

from collections.abc import Callable, Iterator, Sequence
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxprec import fem
from jaxprec.equations import Step
from jaxprec.equations.stages import Stages
from jaxprec.fem.space import Space
from jaxprec.local.blend import Covers, Weights, combined
from jaxprec.local.dirichlet import Dirichlet
from jaxprec.local.enclosed import Enclosed
from jaxprec.local.fluxes import Fluxes
from jaxprec.local.interfaces import InnerJumps, cut_corners
from jaxprec.local.patches import Cover
from jaxprec.local.sampling import Sample
from jaxprec.local.weak import Jumps, Quadrature, TestSpace
from jaxprec.mapping import Devices
from jaxprec.processes import Processes
from jaxprec.system import System
from jaxprec.system.args import current
from jaxprec.system.field import Values


class Variational:
    """F(u_θ), with the patches' own values and derivatives in the system's forms and its own test functions.

    Args:
        system: from `fem.system`.
        times: at which to look for interfaces.
        devices: their processes share out the cells and patches, and each spreads its points over its own.
    """

    def __init__(self, system: System, times: Sequence[float], devices: Devices = ()) -> None:
        assert isinstance(system.discretisation, fem.Discretisation) and system.interpolant is not None
        self.system, self.discretisation, mesh = system, system.discretisation, system.interpolant.mesh
        self.args, self.fields = current(system.args), self.discretisation.forms[0].fields
        processes, local = (
            Processes.of(devices),
            tuple(d for d in devices if d in jax.local_devices(backend=d.platform)),
        )
        self.fluxes = [Fluxes(self.args, form, local) for form in self.discretisation.forms]
        spaces, sizes = (
            [Space(mesh, f.element or f.degree) for f in self.fields],
            [f.size for f in self.fields],
        )
        corners, is_crumb = cut_corners(mesh, self.discretisation, self.fluxes[0], times)
        # Above the elements' own rule, or its error would be the patches'. Points cost most in 3D.
        own = self.discretisation.integrals[0].degree
        degree = max(own, 2 * max(f.degree for f in self.fields) + {1: 7, 2: 3, 3: 1}[mesh.dim])
        jumps = InnerJumps.of(mesh, self.fluxes[0], times[0], degree + 2, own)
        is_rough = jumps.is_rough | is_crumb
        self.covers = Covers(
            [
                Cover(k, s, corners, is_rough, system.is_time_dependent, processes)
                for k, s in enumerate(spaces)
            ],
            sizes,
        )
        self.quadrature = Quadrature(self.discretisation, self.fluxes, self.covers, degree, jumps)
        constraints = self.discretisation.constraints
        self._step: Step | None = None
        self._past = WeakKeyDictionary[Sample, np.ndarray]()
        at_kinks = [cover.at_kinks for cover in self.covers.covers]
        self.tests = TestSpace(
            spaces, sizes, Dirichlet(self.fields, spaces, constraints, self.args, degree + 2, at_kinks)
        )
        self.enclosed = Enclosed.all(self.discretisation, self.tests, self.quadrature, times[0])

    def take(self, args: Values) -> None:
        """Go on with other args, but with the interfaces that the first had."""
        self.args.update(args)  # which the fluxes and the constraints share
        self.tests.dirichlet.forget()

    def states(
        self, step: Step, levels: Sequence[Weights]
    ) -> tuple[list[Weights], list[list[np.ndarray | None]]]:
        """u and the time derivatives that the forms read, and the jumps of each."""
        functions = [combined(row, levels) for row in step.table[: self.quadrature.orders]]
        is_cut = any(cover.is_cut for cover in self.covers.covers)
        return functions, [self.covers.at_nodes(function)[1] for function in functions if is_cut]

    def residual(self, step: Step, levels: Sequence[Weights]) -> np.ndarray:
        """(N,) for one step, from its time levels, oldest first."""
        nodal, jumps = self.covers.at_nodes(levels[-1])
        rule, factors = self.quadrature, np.reshape(step.table[: self.quadrature.orders, -1], (-1, 1, 1, 1))
        if step is not self._step:  # the earlier levels' part is the same in all of a step's sweeps
            self._step, self._past = step, WeakKeyDictionary()

        def states(sample: Sample) -> np.ndarray:
            new = rule.states(sample, levels[-1:], [jumps])
            if len(levels) == 1:
                return new
            if sample not in self._past:
                self._past[sample] = rule.states(sample, *self.states(step, [*levels[:-1], {}]))
            return self._past[sample] + factors * new

        free = self.tests.free_residual(rule, states, float(step.time))
        return self.constrained(free, levels[-1], (nodal, jumps), float(step.end))

    def of_stages(self, stages: Stages, past: Sequence[Weights]) -> Callable[[Sequence[Weights]], np.ndarray]:
        """From the s levels of a Runge-Kutta step to its residuals (s, N), given its first rate and level."""
        rule, known = self.quadrature, WeakKeyDictionary[Sample, np.ndarray]()
        table, jumps = stages.table[: rule.orders], [self.covers.at_nodes(level)[1] for level in past]

        def residuals(levels: Sequence[Weights]) -> np.ndarray:
            at_nodes = list(map(self.covers.at_nodes, levels))

            def states(sample: Sample) -> Iterator[np.ndarray]:
                if sample not in known:
                    known[sample] = rule.states(sample, past, jumps)
                z = np.r_[known[sample], rule.states(sample, levels, [own for _, own in at_nodes])]
                return (np.tensordot(rows, z, 1) for rows in table.swapaxes(0, 1))

            free = self.tests.free_residuals(rule, states, stages.times.tolist())
            return np.stack(list(map(self.constrained, free, levels, at_nodes, stages.ends.tolist())))

        return residuals

    def constrained(
        self, free: np.ndarray, function: Weights, at_nodes: tuple[np.ndarray, Jumps], time: float
    ) -> np.ndarray:
        """The residual from the `free` one, for a function and what `Covers.at_nodes` gives of it."""
        (nodal, jumps), between = at_nodes, None
        if samples := self.tests.dirichlet.samples:
            z = np.hstack([self.quadrature.states(sample, [function], [jumps])[0] for sample in samples])
            between = np.vstack([jet[0].reshape(len(jet[0]), -1) for jet in self.tests.by_field(z)])
        residual = self.tests.dirichlet.apply(free, nodal, between, time)
        return residual - sum(own.excess(self.tests, free, residual) for own in self.enclosed)
