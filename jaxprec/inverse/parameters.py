"""A system's unknown numbers and fields, as weights to fit."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike
from scipy.stats import norm, qmc

from jaxprec.errors import InputError
from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh, SpaceTimeMesh
from jaxprec.neural.nets import MLP, Coefficient, Model, Scaling
from jaxprec.system import At, Field, System
from jaxprec.system.args import Unknown, UnknownField
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, PyTree

WAVES = {1: (32, 24.0), 2: (96, 12.0), 3: (192, 8.0)}  # by dimension, how many, and their highest frequency


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Number:
    """An unknown number, which is `scaling` applied to its one weight, or the exponential of that."""

    weights: Numbers
    scaling: Scaling
    positive: bool = field(metadata={"static": True})

    @property
    def value(self) -> Numbers:
        value = self.scaling.apply(self.weights)[0]
        return jnp.exp(value) if self.positive else value

    def with_weights(self, weights: Numbers) -> Number:
        return replace(self, weights=weights)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Function:
    """An unknown field. Its weights are those of its network's last layer, or all of them if `is_whole`."""

    value: Coefficient
    points: Numbers  # (k, d) scaled, where it is known,
    known: Numbers  # (k,) and the bare network's output there
    is_whole: bool = field(metadata={"static": True})

    @property
    def weights(self) -> PyTree:
        model = self.value.model
        return model.params if self.is_whole else ravel_pytree(model.head(model.params))[0]

    def with_weights(self, weights: PyTree) -> Function:
        model = self.value.model
        if not self.is_whole:
            unravel = ravel_pytree(model.head(model.params))[1]
            weights = model.with_head(model.params, unravel(jnp.asarray(weights, model.dtype)))
        return replace(self, value=replace(self.value, model=replace(model, params=weights)))

    def raw(self, x: Numbers) -> jax.Array:
        """The bare network at one scaled point."""
        return self.value.model.raw(self.value.model.params, x.astype(self.value.model.dtype))[0]


Parameters = dict[str, Number | Function]


def parameters_of(system: System, dtype: DTypeLike, *, is_whole: bool, by_known: bool = False) -> Parameters:
    """Each unknown at its guess, in the order of their names."""
    if system.ranges:
        raise InputError(
            f"An inverse problem cannot be a family too. Fix {list(system.ranges)} with system.at."
        )
    parameters: Parameters = {}
    for name, unknown in sorted(system.args.items()):
        if isinstance(unknown, Unknown):
            centre, size = (
                (np.log(unknown.guess), 1) if unknown.positive else (unknown.guess, abs(unknown.guess) or 1)
            )
            scaling = Scaling(np.full(1, float(centre)), np.full(1, float(size)))
            if isinstance(unknown, UnknownField):
                function = _function(name, unknown, system, scaling, dtype, by_known)
                parameters[name] = replace(function.with_weights(0 * function.weights), is_whole=is_whole)
            else:
                parameters[name] = Number(np.zeros(1, dtype), scaling, unknown.positive)
    if not parameters:
        raise InputError(
            'The system has nothing to recover. Give it, for instance, args={"k": jp.Unknown(1.0)}.'
        )
    return parameters


def values_of(parameters: Parameters) -> Values:
    return {name: unknown.value for name, unknown in parameters.items()}


def ends(parameters: Parameters) -> np.ndarray:
    """Where each one's weights end, in the vector of them all."""
    return np.cumsum([unknown.weights.size for unknown in parameters.values()])


def with_weights(parameters: Parameters, weights: Numbers) -> Parameters:
    parts = zip(parameters.items(), jnp.split(weights, ends(parameters)), strict=False)
    return {name: unknown.with_weights(part) for (name, unknown), part in parts}


@jax.jit
def values_at(parameters: Parameters, weights: Numbers) -> Values:
    return values_of(with_weights(parameters, weights))


def is_unbounded(parameters: Parameters) -> np.ndarray:
    """For each weight, whether it is a number's, and not its logarithm's."""
    return np.concatenate(
        [[isinstance(u, Number) and not u.positive] * u.weights.size for u in parameters.values()]
    )


@jax.jit
def largest_change(parameters: Parameters, step: jax.Array, points: jax.Array) -> jax.Array:
    """Of the logarithm of any positive unknown. The equations are far from linear in that."""
    pairs = zip(values_at(parameters, step).values(), values_at(parameters, 0 * step).values(), strict=True)
    ratios = [
        new(points) / old(points) if callable(new) else new / old
        for (new, old), unknown in zip(pairs, parameters.values(), strict=True)
        if getattr(unknown, "positive", False) or getattr(unknown.value, "positive", False)
    ]
    return jnp.array([0.0, *(abs(jnp.log(ratio)).max() for ratio in ratios)]).max()


def _function(
    name: str, unknown: UnknownField, system: System, scaling: Scaling, dtype: DTypeLike, by_known: bool
) -> Function:
    """`by_known` lets any known values set its scale, which is the only prior of a network trained whole."""
    assert system.interpolant is not None
    mesh = system.interpolant.mesh
    dim = mesh.dim - isinstance(mesh, SpaceTimeMesh)
    inputs = Scaling.onto(mesh.points[:, :dim])
    points, values = _known(name, unknown, mesh, dim)
    if not (np.isfinite(values) & (values > (0 if unknown.positive else -np.inf))).all():
        raise InputError(f"The known values of {name!r} must be finite{' and positive' * unknown.positive}.")
    known = np.log(values) if unknown.positive else values
    if by_known and len(known):
        is_constant = known.std() < 1e-6 * scaling.factor
        scaling = Scaling(np.full(1, known.mean()), np.where(is_constant, scaling.factor, known.std()))
    model = Model.of(_waves(dim) if unknown.net is None else unknown.net, inputs, scaling, dtype)
    return Function(Coefficient(model, unknown.positive), inputs.undo(points), scaling.undo(known), False)


def _known(name: str, unknown: UnknownField, mesh: Mesh, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct vertices at which the field is given, and its values. The later of two wins."""
    given, scalar = np.full(len(mesh.points), np.nan), Field(name)
    is_given = np.zeros(len(given), bool)
    for where, value in unknown.known.items():
        nodes = Space(mesh, 1).nodes(where)
        sample = jax.vmap(lambda x, value=value: scalar.evaluate(value, At(x, jnp.zeros(())))[0][0])
        given[nodes], is_given[nodes] = jax.jit(sample)(mesh.points[nodes, :dim]), True
    points, first = np.unique(mesh.points[is_given, :dim], axis=0, return_index=True)
    return points, given[is_given][first]


def _waves(dim: int) -> MLP:
    """A sine and a cosine for each of many wave vectors, whose lengths and directions are spread evenly."""
    count, highest = WAVES[dim]
    directions = norm.ppf(qmc.Halton(dim, rng=0).random(count))
    vectors = directions.T / np.linalg.norm(directions, axis=1) * np.linspace(0.02, 1, count) * highest
    net = MLP(dim, 1, width=2 * count, depth=1)
    net.layers[0].kernel[...] = np.float32(np.tile(vectors, 2))
    net.layers[0].bias[...] = np.float32(np.repeat([0, np.pi / 2], count))
    return net
