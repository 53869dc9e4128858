"""The ordinary PINN's loss for a System, and its settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.core import Iterate, Objective, Problem
from jaxprec.errors import InputError
from jaxprec.neural.collocation.domain import Domain
from jaxprec.neural.collocation.equations import terms_of
from jaxprec.neural.collocation.term import KINDS, Term, function_of
from jaxprec.neural.nets import Model
from jaxprec.system import DofMap
from jaxprec.system.args import current
from jaxprec.system.at import Values
from jaxprec.typing import Numbers

SMALLEST_POOL = 2**15  # the points, at least, from which each sample is drawn
KERNEL_POINTS = 64  # the points of each term at which its tangent kernel is measured
FEWEST_POINTS = 16  # the points that a term gets in a sample, however small its part of the boundary


@dataclass(frozen=True)
class Collocation:
    """The settings of `objective="collocation"`, the ordinary PINN. Pass it as `objective=`.

    Each residual is first scaled so that the weights move it as much as any other, which frees the loss of
    units. That is done anew for each method of a list.

    Attributes:
        points: the number of points at which the equation is to hold, in each step.
        boundary: the number for all the boundary conditions together, and for each initial condition. By
            default a quarter of `points`.
        weights: further factors of the mean squares of "equation", "dirichlet", "flux", "periodic" and
            "initial". Each is 1 by default.
        resample: the steps after which new points are drawn, a multiple of 50. None keeps the first ones.

    Example:
        >>> pinn = jp.Collocation(points=1024, weights={"dirichlet": 10})
        >>> sol = jp.solve(system, [jp.Train(300, optax.adam(1e-3)), jp.GaussNewton(30)], objective=pinn)
    """

    points: int = 2048
    _: KW_ONLY
    boundary: int | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    resample: int | None = 50

    def __post_init__(self) -> None:
        for name in ("points", "boundary", "resample"):
            count = getattr(self, name)
            if count is None and name != "points":
                continue
            if not (isinstance(count, int | np.integer) and count > 0):
                raise InputError(f"Collocation needs a positive whole number for {name}=, not {count!r}.")
        if (self.resample or 0) % 50:
            raise InputError(
                f"resample={self.resample} must be a multiple of 50, as Train takes 50 steps at once."
            )
        for kind, weight in self.weights.items():
            if kind not in KINDS or not (isinstance(weight, Real) and 0 <= weight < np.inf):
                raise InputError(
                    f"weights= maps some of {', '.join(KINDS)} to numbers of 0 or more, and not {kind!r} to "
                    f"{weight!r}."
                )


@dataclass(frozen=True, eq=False)
class Pool:
    """A system's terms on many points, from which those of each step are drawn.

    Attributes:
        settings: the user's settings.
        terms: the terms, on points in space alone.
        span: the first and the last time of a march, or None.
        seed: the seed of the run.
    """

    settings: Collocation
    terms: list[Term]
    span: tuple[float, float] | None
    seed: int

    @classmethod
    def of(cls, settings: Collocation, problem: Problem, span: tuple[float, float] | None) -> Pool:
        system = problem.system
        seed = problem.context.seed
        assert system.interpolant is not None
        count = max(SMALLEST_POOL, 8 * settings.points)
        with problem.clock.phase("assembly"):
            domain = Domain.of(system.interpolant.mesh, count, np.random.default_rng(seed))
            terms = terms_of(system, domain, span and span[0])
        missing = settings.weights.keys() - {term.kind for term in terms}
        if missing:
            raise InputError(f"weights= names {min(missing)!r}, but the system has no such condition.")
        return cls(settings, terms, span, seed)

    def balanced(self, model: Model, args: Values) -> Pool:
        """With each residual scaled so that the mean of its squared gradient is its kind's weight."""
        probes = self._drawn([KERNEL_POINTS] * len(self.terms), np.random.default_rng(self.seed))
        terms = []
        for term, traces in zip(self.terms, jax.device_get(_kernel_traces(probes, model, args)), strict=True):
            if not np.isfinite(traces).all():
                raise InputError(f"The network's {term.kind!r} residuals have no finite derivative.")
            weight = self.settings.weights.get(term.kind, 1) * KERNEL_POINTS
            if traces.any():  # no weight moves a pressure's flux, or a condition that an ansatz enforces
                terms.append(term.times(np.sqrt(weight / np.where(traces > 0, traces, np.inf))))
        return replace(self, terms=terms)

    def sample(self, step: int) -> list[Term]:
        """The terms on a step's points, scaled so that the sum of their squares is a mean."""
        settings = self.settings
        boundary = settings.boundary or max(settings.points // 4, 1)
        # The terms inside the domain have a fixed count. Those on the boundary share theirs, by their sizes.
        inside = {"equation": settings.points, "initial": boundary}
        boundary_pool = sum(len(term) for term in self.terms if term.kind not in inside)

        def count(term: Term) -> int:
            if term.kind in inside:
                return inside[term.kind]
            return max(boundary * len(term) // boundary_pool, FEWEST_POINTS)

        draw = step // settings.resample if settings.resample else 0
        terms = self._drawn(list(map(count, self.terms)), np.random.default_rng([self.seed, draw]))
        return [term.times(inside.get(term.kind, boundary) ** -0.5) for term in terms]

    def _drawn(self, counts: list[int], rng: np.random.Generator) -> list[Term]:
        """Each term on so many of its points, and in a march at random times."""
        terms = []
        for term, count in zip(self.terms, counts, strict=True):
            term = term.at(np.resize(rng.permutation(len(term)), count))
            if self.span:
                first, last = self.span
                t = rng.uniform(first, first if term.kind == "initial" else last, count)
                term = replace(term, points=term.points._replace(x=np.c_[term.points.x, t]))
            terms.append(term)
        return terms


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CollocationLoss(Objective):
    """The sum of the terms' weighted mean squares. In a march, the network's last input is time."""

    model: Model
    terms: list[Term]
    args: Values
    pool: Pool = field(metadata={"static": True})

    @classmethod
    def of(cls, pool: Pool, model: Model, args: Values) -> CollocationLoss:
        pool = pool.balanced(model, current(args))
        return cls(model, pool.sample(0), current(args), pool)

    @property
    def params(self) -> nnx.State:
        return self.model.params

    def at_step(self, step: int) -> CollocationLoss:
        return replace(self, terms=self.pool.sample(step))

    def residuals(self, params: nnx.State) -> jax.Array:
        u = function_of(self.model, params)
        return jnp.concatenate([term.residuals(u, self.args).ravel() for term in self.terms])

    def jacobian(self, params: nnx.State, sample: tuple[Numbers, Numbers] | None = None) -> jax.Array:
        parts = [term.jacobian(self.model, params, self.args) for term in self.terms]
        return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])

    def measure(self, params: nnx.State, dofs: DofMap, start: Iterate) -> Iterate:
        """The loss is that on the first sample. A march's values are those at its end."""
        model = replace(self.model, params=params)
        points, node = dofs.nodes
        if self.pool.span:
            points = np.c_[points, np.full(len(points), self.pool.span[1])]
        loss = float(_loss(self, params))
        values = model.at_dofs(points, node, dofs.components)
        return replace(start, values=values, field=model, loss=loss, residual=loss**0.5)


@jax.jit
def _kernel_traces(terms: list[Term], model: Model, args: Values) -> list[jax.Array]:
    return [term.kernel_trace(model, args) for term in terms]


@jax.jit
def _loss(objective: CollocationLoss, params: nnx.State) -> jax.Array:
    return jnp.sum(objective.residuals(params) ** 2)
