"""`spsolve` as a Lineax solver, for Diffrax and Optimistix. It needs the `lineax` extra."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from jax.flatten_util import ravel_pytree
from pyamg.graph import vertex_coloring

from jaxprec.errors import InputError
from jaxprec.linalg import spsolve
from jaxprec.linalg.matrices import MatrixLike, check_square, stored_entries
from jaxprec.typing import PyTree

Options = dict[str, Any]


class _State(NamedTuple):
    """An operator's entries, in coordinate form, and the pytree structures of its input and output."""

    indices: jax.Array
    values: jax.Array
    structures: lx.internal.PackedStructures


class SparseLU(lx.AbstractLinearSolver):
    """Solves with any Lineax operator whose entries lie in a known pattern.

    Columns that share no row are found by one product (Curtis, Powell and Reid 1974), so a stencil's
    Jacobian takes about as many as it has points. One more checks that the pattern misses no entry.

    Args:
        pattern: a square SciPy, BCOO or dense matrix that stores an entry wherever the flattened operator
            may have one. Its values do not matter, and the diagonal is added.

    Example:
        >>> chord = diffrax.VeryChord(rtol=1e-6, atol=1e-6, linear_solver=SparseLU(laplacian))
        >>> solver = diffrax.Kvaerno5(root_finder=chord)
    """

    indices: jax.Array
    colours: jax.Array
    colour_count: int = eqx.field(static=True)

    def __init__(self, pattern: MatrixLike) -> None:
        n = check_square(pattern if hasattr(pattern, "shape") else np.asarray(pattern), may_be_complex=True)
        rows, columns, _ = stored_entries(pattern)
        is_entry = rows < n
        graph = sp.csr_array((np.ones(is_entry.sum()), (rows[is_entry], columns[is_entry])), (n, n))
        graph += sp.eye_array(n)
        conflicts = sp.csr_array(graph.T @ graph)
        conflicts.indices = conflicts.indices.astype(np.int32)
        conflicts.indptr = conflicts.indptr.astype(np.int32)
        colours = vertex_coloring(conflicts, "MIS")
        self.indices = jnp.asarray(np.stack(graph.tocoo().coords, axis=1), np.int32)
        self.colours = jnp.asarray(colours)
        self.colour_count = int(colours.max()) + 1

    def init(self, operator: lx.AbstractLinearOperator, options: Options) -> _State:
        """Find the operator's entries, by a product for each colour and one with a probe that checks them."""
        n = len(self.colours)
        rows, columns = self.indices.T
        if not operator.in_size() == operator.out_size() == n:
            shape = operator.out_size(), operator.in_size()
            raise InputError(f"the operator has the shape {shape}, but the pattern has {(n, n)}")
        zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, operator.in_structure()))
        probe = 2 + jnp.sin(jnp.arange(n, dtype=zeros.real.dtype))
        of_colours = jax.nn.one_hot(self.colours, self.colour_count, axis=0)
        seeds = jnp.vstack([of_colours, probe]).astype(zeros.dtype)
        products = jax.vmap(lambda seed: ravel_pytree(operator.mv(unravel(seed)))[0])(seeds)
        values = products[self.colours[columns], rows]
        terms = values * probe[columns]
        miss = abs(jax.ops.segment_sum(terms, rows, n) - products[-1])
        allowed = jnp.finfo(zeros.dtype).eps ** 0.5 * jax.ops.segment_sum(abs(terms), rows, n)
        values = eqx.error_if(values, miss > allowed, "The operator has entries outside SparseLU's pattern.")
        return _State(self.indices, values, lx.internal.pack_structures(operator))

    def compute(self, state: _State, vector: PyTree, options: Options) -> tuple[PyTree, lx.RESULTS, Options]:
        """Solve. A singular matrix gives NaN, which Lineax reports and on which Diffrax shortens its step."""
        b = lx.internal.ravel_vector(vector, state.structures)
        x = spsolve(BCOO((state.values, state.indices), shape=(len(b), len(b))), b, throw=False)
        return lx.internal.unravel_solution(x, state.structures), lx.RESULTS.successful, {}

    def transpose(self, state: _State, options: Options) -> tuple[_State, Options]:
        structures = lx.internal.transpose_packed_structures(state.structures)
        return _State(state.indices[:, ::-1], state.values, structures), {}

    def conj(self, state: _State, options: Options) -> tuple[_State, Options]:
        return state._replace(values=state.values.conj()), {}

    def assume_full_rank(self) -> bool:
        return True
