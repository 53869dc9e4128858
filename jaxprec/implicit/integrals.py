"""Integrals of a function of the discrete solution, in JAX. They take `Solution.integrate`'s own rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxprec import fdm
from jaxprec.errors import InputError
from jaxprec.fem import spacetime
from jaxprec.fem.assembly import cell_unknowns
from jaxprec.fem.form import Form
from jaxprec.fem.integral import Integral
from jaxprec.fem.integrand import Jet
from jaxprec.frozen import checked_indices
from jaxprec.implicit.model import Model, Parts, placed
from jaxprec.implicit.sampling import Sampler, on_grid
from jaxprec.mapping import CHUNK, pointwise
from jaxprec.mesh import SpaceTimeMesh, Where
from jaxprec.solution.batches import batches
from jaxprec.solution.integrals import degree_of, instants, rule, selected
from jaxprec.solution.laws import Law
from jaxprec.solution.timeline import linear_shares
from jaxprec.system import At, ResidualArgs, args_at
from jaxprec.system.complex_valued import joined
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, PyTree

RULES = 16  # that one solve keeps, each with its compiled code

Samples = tuple[list[Jet], jax.Array, At]
"""Each field, the weights and the places, with a leading axis over the quadrature points."""


def integrate(
    sampler: Sampler,
    values: jax.Array,
    changes: Values,
    law: Law,
    on: Where | None,
    time: ArrayLike | None,
    during: tuple[float, float] | bool | None,
    degree: int | None,
) -> PyTree:
    if not callable(law):
        raise InputError(f"Expected a function (u, at), such as `lambda u, at: u.val`, not {law!r}.")
    model, (times, shares) = sampler.model, instants(sampler.times, time, during)
    if (key := (on, degree, jnp.result_type(float))) not in sampler.cache:
        sample, arrays = (_on_grid if isinstance(model.interpolant, fdm.Interpolant) else _in_cells)(
            model, on, degree
        )
        sampler.cache = dict(
            [*sampler.cache.items(), (key, partial(jax.jit(sample), placed(arrays)))][-RULES:]
        )

    def integrand(jets: list[Jet], at: At) -> PyTree:
        sizes = model.system.dofs.fields.values()
        jets = [_as_stated(jet, size, sampler.dofs.are_parts) for jet, size in zip(jets, sizes, strict=True)]
        u, own = tuple(jets) if jets[1:] else jets[0], lambda u, v, at: law(u, at)
        result = (spacetime.form(own) if isinstance(model.interpolant.mesh, SpaceTimeMesh) else own)(u, u, at)
        if result is None:
            raise InputError("The function of (u, at) returned None.")
        return jax.tree.map(jnp.asarray, result)

    def at_time(states: list[jax.Array], t: Numbers) -> PyTree:
        jets, weights, at = sampler.cache[key](model.parts, changes, states, t)
        with checked_indices():
            terms = pointwise(integrand, jets, at)
        return jax.tree.map(partial(_summed, weights), terms)

    if times is None:
        return at_time([values], np.zeros(()))
    rows = _states(values, sampler.times, times), times
    totals = jax.lax.map(jax.checkpoint(lambda row: at_time(*row), prevent_cse=False), rows)
    return totals if shares is None else jax.tree.map(partial(_summed, shares), totals)


def _states(values: jax.Array, kept: PyTree, times: np.ndarray) -> list[jax.Array]:
    """u, u_t and u_tt at the `times`, each (n, N). One kept time has no rates."""
    if len(kept) == 1:
        return [values.repeat(len(times), axis=0)]
    levels, table = map(np.stack, zip(*(linear_shares(kept, t) for t in times), strict=True))

    def combined(order: int) -> jax.Array:
        origin = values[levels[:, 0]] if order else 0  # of changes, which keep more digits
        return jnp.asarray(
            sum(w[:, None] * (values[k] - origin) for k, w in zip(levels.T, table[:, order].T, strict=True))
        )

    return [values if np.array_equal(kept, times) else combined(0), combined(1), combined(2)]


def _in_cells(model: Model, on: Where | None, degree: int | None) -> tuple[Callable[..., Samples], Integral]:
    interpolant, main = model.interpolant, cast(Form, model.parts.discretisation.forms[0])
    cells, sides, are_points = selected(interpolant.mesh, on)
    on_facets = sides is not None and not are_points
    degree = degree_of(interpolant, interpolant.mesh.dim - on_facets, len(cells), degree)
    mesh, elements = interpolant.cells, [space.element for space, _ in interpolant.spaces]
    example = jax.tree.map(np.array, main.example)  # as in `placed`
    form = Form.traced(_reading_every_arg, main.fields, "The integral", mesh.dim, on_facets, example)
    unknowns = cell_unknowns(form.fields, [space for space, _ in interpolant.spaces])

    def sample(
        integral: Integral, parts: Parts, changes: Values, states: list[jax.Array], t: jax.Array
    ) -> Samples:
        integral, parts = jax.lax.optimization_barrier((integral, parts))
        args = parts.args | changes
        integral = integral.moved(parts.geometry.nodes(args)) if parts.geometry else integral
        inputs = replace(ResidualArgs.steady(states[0]), states=tuple(states), time=t, args=args)
        zs, weights, at = integral.sampled(inputs)
        return jax.vmap(form.integrand.jets)(*zs), weights, at

    return sample, Integral.over(form, mesh, elements, unknowns, degree, cells, sides)


def _reading_every_arg(u: PyTree, v: PyTree, at: At) -> jax.Array:
    return jnp.asarray(sum(abs(leaf).sum() for leaf in jax.tree.leaves(dict(at.args))))


def _on_grid(model: Model, on: Where | None, degree: int | None) -> tuple[Callable[..., Samples], PyTree]:
    interpolant, fields = model.interpolant, model.system.evolution.fields
    cells, sides, are_points = selected(interpolant.mesh, on)
    rows = [
        (batch.x, batch.normals, batch.h, tuple(batch.places), batch.counts if are_points else batch.weights)
        for batch in batches(interpolant.mesh, cells, *rule(interpolant, cells, sides, are_points, degree))
    ]

    def sample(rows: PyTree, parts: Parts, changes: Values, states: list[jax.Array], t: jax.Array) -> Samples:
        def at_point(row: PyTree) -> Samples:
            x, normal, h, place, weight = row
            stencils, jets = iter(on_grid(interpolant, x)), []
            for field in fields:
                own = [next(stencils) for _ in range(field.size)]
                value, *rates = (
                    jnp.stack([(state[k, None] * shares).sum(axis=0) for k, shares in own]).reshape(
                        *field.shape, -1
                    )
                    for state in states
                )
                jets.append(Jet(value[..., 0], value[..., 1:], tuple(rate[..., 0] for rate in rates)))
            return jets, weight, At(x, t, normal, h, args_at(parts.args | changes, x, place))

        return jax.lax.map(jax.checkpoint(at_point), jax.lax.optimization_barrier(rows), batch_size=CHUNK)

    return sample, jax.tree.map(lambda *parts: np.concatenate(parts), *rows)


def _as_stated(jet: Jet, size: int, are_parts: bool) -> Jet:
    """A complex field from its parts. As in a `Solution`, one of a single component is a scalar."""
    return jax.tree.map(lambda x: joined(x, 0)[0 if size == 2 else ...], jet) if are_parts else jet


@jax.jit
def _summed(weights: jax.Array, terms: jax.Array) -> jax.Array:
    return (jnp.moveaxis(terms, 0, -1) * weights).sum(axis=-1)
