"""Complex vectors and matrices as real ones, with each unknown's real and imaginary part side by side."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

Array = TypeVar("Array", np.ndarray, jax.Array)

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)


def split(b: jax.Array) -> jax.Array:
    """From (n, ...) to (2n, ...)."""
    return jnp.stack([b.real, b.imag], axis=1).reshape(2 * len(b), *b.shape[1:])


def joined(x: jax.Array) -> jax.Array:
    """The inverse of `split`."""
    parts = x.reshape(len(x) // 2, 2, *x.shape[1:])
    return jax.lax.complex(parts[:, 0], parts[:, 1])


def coordinates(entries: Array) -> Array:
    """The rows and columns (4m, 2) of the blocks that stand for the entries (m, 2)."""
    return (2 * entries[:, None] + CORNERS).reshape(-1, 2)


def blocks(values: Array) -> Array:
    """The numbers (4m,) at those `coordinates`."""
    parts = [values.real, -values.imag, values.imag, values.real]
    return values.__array_namespace__().stack(parts, axis=1).ravel()


def unit_triangle(T: sp.sparray) -> sp.csc_array:
    """The real triangle for T with each column divided by its diagonal entry."""
    entries, n = sp.coo_array(T), T.shape[0]
    is_off = entries.row != entries.col
    ratios = (entries.data / T.diagonal()[entries.col])[is_off]
    where = coordinates(np.stack(entries.coords, axis=1)[is_off])
    return sp.csc_array((blocks(ratios), where.T), (2 * n, 2 * n)) + sp.eye_array(2 * n, format="csc")
