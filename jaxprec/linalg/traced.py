"""`spsolve`: the exact solve with a sparse matrix whose values may be traced."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR
from jax.typing import ArrayLike

from jaxprec import errors, native
from jaxprec.errors import InputError
from jaxprec.linalg import multifrontal, pairs
from jaxprec.linalg.matrices import is_traced
from jaxprec.linalg.multifrontal import NO_STARTS, Exact
from jaxprec.linalg.transforms import coordinate_product, linear, varying_alike


def spsolve(A: BCOO | BCSR | sp.sparray, b: ArrayLike, *, throw: bool = True) -> jax.Array:
    """A⁻¹b by sparse LU, under jit, vmap, grad, jvp and hessian, in A's values and in b.

    A pattern is analysed when it is first met. New values are factored by a native call in the compiled
    program, and values that were just factored, as in a derivative, are not factored again. The work is in
    float64, and each solution is refined until its residual is at rounding level.

    Args:
        A: a square BCOO or BCSR, real or complex, whose values and indices may be traced; or a SciPy matrix.
            Repeated entries are summed.
        b: of shape (n,) or (n, k).
        throw: whether a matrix that is singular or not finite raises an error. Otherwise it gives NaN.

    Returns:
        The solution, of b's shape and in the common type of A and b.

    Raises:
        SingularError: if A has no inverse. Under `jit` it arrives as JAX's own error, with our message.

    Example:
        >>> A = BCOO.fromdense(jnp.array([[2.0, 0.0], [1.0, 4.0]]))
        >>> spsolve(A, jnp.array([2.0, 5.0])).tolist()
        [1.0, 1.0]
    """
    matrix = _unbatched(A)
    n = matrix.shape[0]
    b = jnp.asarray(b)
    if b.ndim not in (1, 2) or len(b) != n:
        raise InputError(f"expected an array of shape ({n},) or ({n}, k), not {b.shape}")
    native.require_cpu_platform("spsolve")
    multifrontal.library()
    starts = matrix.indptr if isinstance(matrix, BCSR) else NO_STARTS
    with errors.recovered():
        x = _solved(starts, matrix.indices, matrix.data, b, bool(throw))
        return x if is_traced(x) else x.block_until_ready()


def _unbatched(A: BCOO | BCSR | sp.sparray) -> BCOO | BCSR:
    """A as one of JAX's sparse matrices, with no batch or dense dimensions."""
    if not (isinstance(A, BCOO | BCSR) or sp.issparse(A)):
        raise InputError(f"spsolve takes a BCOO, a BCSR or a SciPy sparse matrix, not {type(A).__name__}")
    if len(A.shape) != 2 or not A.shape[0] == A.shape[1] > 0:
        raise InputError(
            f"the matrix must be square and not empty, but its shape is {A.shape}. For a batch, use jax.vmap."
        )
    if not isinstance(A, BCOO | BCSR):
        return BCOO.from_scipy_sparse(A)
    if isinstance(A, BCOO) and (A.n_batch or A.n_dense):
        return A.update_layout(n_batch=0, n_dense=0)
    return A


@partial(jax.jit, static_argnames="throw")
def _solved(starts: jax.Array, indices: jax.Array, values: jax.Array, b: jax.Array, throw: bool) -> jax.Array:
    n = len(b)
    dtype = jnp.promote_types(jnp.result_type(values, b, float), np.float32)
    if indices.dtype != np.int32:
        indices = indices.astype(int).clip(-n - 1, n).astype(np.int32)  # padding stays padding
    starts, indices, values, b = varying_alike((starts.astype(np.int32), indices, values, b))
    if not jnp.iscomplexobj(values):
        return _real_solve(starts, indices, values.astype(jnp.finfo(dtype).dtype), b.astype(dtype), throw)
    where = pairs.coordinates(_coordinates(starts, indices))
    blocks = pairs.blocks(values.astype(dtype))
    return pairs.joined(_real_solve(starts[:1], where, blocks, pairs.split(b.astype(dtype)), throw))


def _real_solve(
    starts: jax.Array, indices: jax.Array, values: jax.Array, b: jax.Array, throw: bool
) -> jax.Array:
    def product(x: jax.Array) -> jax.Array:
        rows, columns = _coordinates(starts, indices).T
        return coordinate_product(rows, columns, values, x)

    forward = Exact(starts, indices, jax.lax.stop_gradient(values), len(b), False, throw)
    return linear(forward, dataclasses.replace(forward, transposed=True), b, product)


def _coordinates(starts: jax.Array, indices: jax.Array) -> jax.Array:
    """Each entry's row and column, (entries, 2). Those past the last row's end are in row n."""
    if len(starts) == len(NO_STARTS):
        return indices
    rows = jnp.zeros_like(indices).at[starts[1:]].add(1, mode="drop").cumsum(dtype=indices.dtype)
    return jnp.stack([rows, indices], axis=1)
