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
from jaxprec.system.at import Values
from jaxprec.typing import Numbers, PyTree

# For the default network of a field in each dimension: its number of wave vectors, and their greatest length.
WAVES = {1: (32, 24.0), 2: (96, 12.0), 3: (192, 8.0)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FittedNumber:
    """An unknown number, which is `scaling` applied to its one weight, or the exponential of that."""

    weights: Numbers
    scaling: Scaling
    positive: bool = field(metadata={"static": True})

    @property
    def value(self) -> Numbers:
        value = self.scaling.apply(self.weights)[0]
        return jnp.exp(value) if self.positive else value

    @property
    def slope(self) -> Numbers:
        """The derivative of the value in the weight."""
        return self.value if self.positive else self.scaling.factor[0]

    def with_weights(self, weights: Numbers) -> FittedNumber:
        return replace(self, weights=weights)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FittedField:
    """An unknown field, as a network.

    Attributes:
        value: the field as a form reads it.
        known_points: the scaled points (k, d) at which the field is known.
        known_outputs: the bare network's output (k,) that gives the known values there.
        all_layers: whether the weights are all the network's, as a pytree, or its last layer's, as a vector.
    """

    value: Coefficient
    known_points: Numbers
    known_outputs: Numbers
    all_layers: bool = field(metadata={"static": True})

    @property
    def positive(self) -> bool:
        return self.value.positive

    @property
    def weights(self) -> PyTree:
        model = self.value.model
        return model.params if self.all_layers else ravel_pytree(model.head(model.params))[0]

    def with_weights(self, weights: PyTree) -> FittedField:
        model = self.value.model
        if not self.all_layers:
            unravel = ravel_pytree(model.head(model.params))[1]
            weights = model.with_head(model.params, unravel(jnp.asarray(weights, model.dtype)))
        return replace(self, value=replace(self.value, model=replace(model, params=weights)))

    def scaled(self, x: Numbers) -> jax.Array:
        """The bare network at one scaled point."""
        model = self.value.model
        return model.scaled(model.params, x.astype(model.dtype))[0]


Parameters = dict[str, FittedNumber | FittedField]


def parameters_of(
    system: System, dtype: DTypeLike, *, all_layers: bool, scale_by_known: bool = False
) -> Parameters:
    """Each unknown at its guess, in the order of their names.

    Args:
        system: whose args hold the unknowns.
        dtype: of the weights.
        all_layers: whether to fit all of a field's network, and not just its last layer.
        scale_by_known: whether a field's known values set its scale. With `all_layers` it has no other prior.
    """
    if system.ranges:
        raise InputError(
            f"An inverse problem cannot be a family too. Fix {list(system.ranges)} with system.at."
        )
    parameters: Parameters = {}
    for name, unknown in sorted(system.args.items()):
        if isinstance(unknown, UnknownField):
            fitted = _fitted_field(name, unknown, system, dtype, scale_by_known)
            at_guess = fitted.with_weights(0 * fitted.weights)  # which zeroes only the last layer
            parameters[name] = replace(at_guess, all_layers=all_layers)
        elif isinstance(unknown, Unknown):
            parameters[name] = FittedNumber(np.zeros(1, dtype), _guess_scaling(unknown), unknown.positive)
    if not parameters:
        raise InputError(
            'The system has nothing to recover. Give it, for instance, args={"k": jp.Unknown(1.0)}.'
        )
    return parameters


def values_of(parameters: Parameters) -> Values:
    return {name: unknown.value for name, unknown in parameters.items()}


def split_by_unknown(parameters: Parameters, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Each unknown's part of an array that has a row for each weight."""
    return dict(zip(parameters, np.split(rows, _offsets(parameters)), strict=True))


def with_weights(parameters: Parameters, weights: Numbers) -> Parameters:
    """The unknowns for one vector of all their weights."""
    parts = zip(parameters.items(), jnp.split(weights, _offsets(parameters)), strict=True)
    return {name: unknown.with_weights(part) for (name, unknown), part in parts}


@jax.jit
def values_at(parameters: Parameters, weights: Numbers) -> Values:
    """The unknowns as args of the system, for one vector of all their weights."""
    return values_of(with_weights(parameters, weights))


def is_unbounded(parameters: Parameters) -> np.ndarray:
    """For each weight, whether it belongs to a number that is not searched by its logarithm."""
    unknowns = parameters.values()
    flags = [isinstance(unknown, FittedNumber) and not unknown.positive for unknown in unknowns]
    return np.repeat(flags, [unknown.weights.size for unknown in unknowns])


@jax.jit
def largest_change(parameters: Parameters, step: jax.Array, points: jax.Array) -> jax.Array:
    """The most that a `step` changes the logarithm of a positive unknown, at any of the `points`.

    The equations are far from linear in a logarithm, so such changes must be limited.
    """
    after = values_at(parameters, step)
    before = values_at(parameters, 0 * step)
    changes: list[PyTree] = [0.0]
    for name, unknown in parameters.items():
        if unknown.positive:
            new, old = after[name], before[name]
            ratio = new(points) / old(points) if callable(new) else new / old
            changes.append(abs(jnp.log(ratio)).max())
    return jnp.array(changes).max()


def _offsets(parameters: Parameters) -> np.ndarray:
    """Where the weights of each unknown after the first begin, in the vector of them all."""
    return np.cumsum([unknown.weights.size for unknown in parameters.values()])[:-1]


def _guess_scaling(unknown: Unknown) -> Scaling:
    """The map from a weight to the unknown, or to its logarithm if it is positive. Zero gives the guess."""
    centre = np.log(unknown.guess) if unknown.positive else unknown.guess
    size = 1 if unknown.positive else abs(unknown.guess) or 1
    return Scaling(np.full(1, float(centre)), np.full(1, float(size)))


def _fitted_field(
    name: str, unknown: UnknownField, system: System, dtype: DTypeLike, scale_by_known: bool
) -> FittedField:
    """The field's network, scaled to the mesh and to the guess, with its last layer as the weights."""
    assert system.interpolant is not None
    mesh = system.interpolant.mesh
    dim = mesh.dim - isinstance(mesh, SpaceTimeMesh)
    inputs = Scaling.onto(mesh.points[:, :dim])
    outputs = _guess_scaling(unknown)
    points, values = _known_values(name, unknown, mesh, dim)
    lower_bound = 0 if unknown.positive else -np.inf
    if not (np.isfinite(values) & (values > lower_bound)).all():
        raise InputError(f"The known values of {name!r} must be finite{' and positive' * unknown.positive}.")
    known = np.log(values) if unknown.positive else values
    if scale_by_known and len(known):
        is_constant = known.std() < 1e-6 * outputs.factor
        outputs = Scaling(np.full(1, known.mean()), np.where(is_constant, outputs.factor, known.std()))
    net = _default_network(dim) if unknown.net is None else unknown.net
    coefficient = Coefficient(Model.of(net, inputs, outputs, dtype), unknown.positive)
    return FittedField(coefficient, inputs.undo(points), outputs.undo(known), all_layers=False)


def _known_values(name: str, unknown: UnknownField, mesh: Mesh, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct vertices at which the field is given, and its values. Of two entries the later wins."""
    scalar = Field(name)
    given = np.full(len(mesh.points), np.nan)
    is_given = np.zeros(len(given), bool)
    for where, value in unknown.known.items():
        nodes = Space(mesh, 1).nodes(where)
        sample = jax.vmap(lambda x, value=value: scalar.evaluate(value, At(x, jnp.zeros(())))[0][0])
        given[nodes] = jax.jit(sample)(mesh.points[nodes, :dim])
        is_given[nodes] = True
    points, first = np.unique(mesh.points[is_given, :dim], axis=0, return_index=True)
    return points, given[is_given][first]


def _default_network(dim: int) -> MLP:
    """A sine and a cosine for each of many wave vectors, whose lengths and directions are spread evenly."""
    count, highest = WAVES[dim]
    directions = norm.ppf(qmc.Halton(dim, rng=0).random(count))
    vectors = directions.T / np.linalg.norm(directions, axis=1) * np.linspace(0.02, 1, count) * highest
    net = MLP(dim, 1, width=2 * count, depth=1)
    net.layers[0].kernel[...] = np.float32(np.tile(vectors, 2))
    net.layers[0].bias[...] = np.float32(np.repeat([0, np.pi / 2], count))
    return net
