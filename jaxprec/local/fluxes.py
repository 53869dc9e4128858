"""A weak form's flux and its derivatives at a sample's points.

They are compiled for a fixed number of points, so that one compilation serves every sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fem.form import Form
from jaxprec.kernels import kernel
from jaxprec.local.sampling import Sample
from jaxprec.mapping import Devices, pointwise, sharded
from jaxprec.system import At, args_at
from jaxprec.system.data import mesh_data
from jaxprec.system.field import Values

POINTS = 2**13  # in one call; on facets, an eighth


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fluxes:
    """`states` hold z for u and for as many of its time derivatives as the form reads, (orders, z, k, q)."""

    args: Values
    form: Form = field(metadata={"static": True})
    devices: Devices = field(metadata={"static": True})

    def __call__(self, sample: Sample, states: np.ndarray, time: float, h: np.ndarray | float) -> np.ndarray:
        """The flux, (z, k, q)."""
        return self._in_chunks(_flux, sample, np.s_[:], states, time, h)

    def tangent(
        self, sample: Sample, rows: slice, states: np.ndarray, time: float, h: np.ndarray | float
    ) -> np.ndarray:
        """The flux's derivative in each state, (z, orders, z, k, q), in some of the sample's cells."""
        return self._in_chunks(_tangent, sample, rows, states, time, h)

    def at_point(self, time: jax.Array, z: jax.Array, place: jax.Array) -> jax.Array:
        """`place` is x and h; on a facet the normal; any metric; and for data on the mesh the cell and ξ."""
        dim, has_data = len(self.form.integrand.at.x), bool(mesh_data(self.args))
        lengths = [dim, 1, dim * self.form.on_facets, dim**2 * self.form.integrand.at.has_metric, has_data]
        x, h, normal, metric, cell, xi = jnp.split(place, np.cumsum(lengths))
        args = args_at(self.args, x, (cell[0].astype(int), xi) if has_data else None)
        at = At(
            x,
            time,
            normal if len(normal) else None,
            h[0],
            args,
            metric.reshape(dim, dim) if len(metric) else None,
        )
        ends = np.cumsum([own.size for own in self.form.integrand.zeros])[:-1]
        states = [[own.reshape(self.form.width, -1) for own in jnp.split(state, ends)] for state in z]
        return jnp.concatenate([own.ravel() for own in self.form.integrand.flux(states, at)])

    def _in_chunks(
        self,
        kernel: Callable[..., jax.Array],
        sample: Sample,
        rows: slice,
        states: np.ndarray,
        time: float,
        h: np.ndarray | float,
    ) -> np.ndarray:
        shape, size = sample.x[0, rows].shape, POINTS // 8 if self.form.on_facets else POINTS
        parts = [*sample.x, h, *(() if sample.normal is None else sample.normal)]
        if self.form.integrand.at.has_metric:  # one h for all cells stands for cubes of that size
            metric = sample.metric * (sample.h / h) ** 2 if np.ndim(h) else np.eye(len(sample.x)) / h**2
            parts += [entry for row in metric for entry in row]
        parts += [sample.cells[:, None], *sample.xi.T] if mesh_data(self.args) else []
        places = np.stack([np.broadcast_to(part, sample.x.shape[1:])[rows].ravel() for part in parts])
        states, count = states[:, :, rows].reshape(*states.shape[:2], -1), places.shape[1]

        def chunk(x: np.ndarray, start: int) -> np.ndarray:
            whole = start + size <= count
            return (
                x[..., start : start + size]
                if whole
                else x.take(np.arange(start, start + size), -1, mode="clip")
            )

        results = [
            kernel(self, float(time), chunk(states, k), chunk(places, k)) for k in range(0, count, size)
        ]
        joined = np.concatenate(results, axis=-1)[..., :count]
        return joined.reshape(*joined.shape[:-1], *shape)


def _over_points(
    function: Callable[..., jax.Array], devices: Devices, z: jax.Array, x: jax.Array
) -> jax.Array:
    """The points are the last axis of the arguments and of the result."""
    z, x = jnp.moveaxis(z, -1, 0), x.T
    if devices:
        rows = sharded(lambda k: pointwise(function, z[k], x[k]), jnp.arange(len(x)), devices)
    else:
        rows = pointwise(function, z, x)
    return jnp.moveaxis(rows, 0, -1)


@kernel
def _flux(fluxes: Fluxes, time: jax.Array, states: jax.Array, places: jax.Array) -> jax.Array:
    return _over_points(partial(fluxes.at_point, time), fluxes.devices, states, places)


@kernel
def _tangent(fluxes: Fluxes, time: jax.Array, states: jax.Array, places: jax.Array) -> jax.Array:
    return _over_points(jax.jacfwd(partial(fluxes.at_point, time)), fluxes.devices, states, places)
