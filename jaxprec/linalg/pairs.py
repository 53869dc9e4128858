"""Complex vectors and matrices as real ones, with each unknown's real and imaginary part side by side."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

Array = TypeVar("Array", np.ndarray, jax.Array)

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)


def split(b: jax.Array) -> jax.Array:
    """The real array (2n, ...) for a complex one (n, ...)."""
    return jnp.stack([b.real, b.imag], axis=1).reshape(2 * len(b), *b.shape[1:])


def joined(x: jax.Array) -> jax.Array:
    """The inverse of `split`."""
    parts = x.reshape(len(x) // 2, 2, *x.shape[1:])
    return jax.lax.complex(parts[:, 0], parts[:, 1])


def coordinates(entries: Array) -> Array:
    """The rows and columns (4m, 2) of the blocks that stand for the entries (m, 2)."""
    return (2 * entries[:, None] + CORNERS).reshape(-1, 2)


def blocks(values: Array) -> Array:
    """The real entries (4m,) that stand for the complex `values` (m,), in the order of `coordinates`."""
    parts = [values.real, -values.imag, values.imag, values.real]
    return values.__array_namespace__().stack(parts, axis=1).ravel()


def unit_triangle(T: sp.sparray) -> sp.csc_array:
    """The real triangle for T with each column divided by its diagonal entry."""
    n = T.shape[0]
    entries = sp.coo_array(T)
    is_off_diagonal = entries.row != entries.col
    ratios = (entries.data / T.diagonal()[entries.col])[is_off_diagonal]
    where = coordinates(np.stack(entries.coords, axis=1)[is_off_diagonal])
    return sp.csc_array((blocks(ratios), where.T), (2 * n, 2 * n)) + sp.eye_array(2 * n, format="csc")
