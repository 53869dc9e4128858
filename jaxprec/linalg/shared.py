"""A few factorisations for the many blocks of a block-diagonal matrix."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike

from jaxprec.linalg.preconditioner import Preconditioner, pack_statistics
from jaxprec.linalg.quality import smooth_error
from jaxprec.linalg.transforms import operand


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shared(Preconditioner):
    """Each group of blocks has the preconditioner of its mean, and takes one many-column solve."""

    parts: list[Preconditioner]
    groups: list[np.ndarray]
    places: np.ndarray  # of each block among the groups' blocks

    def solve(self, b: ArrayLike) -> jax.Array:
        b = operand(b, self.shape[0])
        blocks = b.reshape(len(self.places), -1, *b.shape[1:])
        solved = [jax.vmap(P.solve)(blocks[group]) for P, group in zip(self.parts, self.groups, strict=True)]
        return jnp.concatenate(solved)[self.places].reshape(b.shape)

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, parts=[P.T for P in self.parts])

    @property
    def shape(self) -> tuple[int, int]:
        return (size := len(self.places) * self.parts[0].shape[0]), size

    @property
    def backend(self) -> str:
        return self.parts[0].backend


def shared(blocks: int, most: int, make: Callable[[sp.csr_array], Preconditioner], A: sp.csr_array) -> Shared:
    """For `blocks` blocks of one pattern, in at most `most` groups of similar ones."""
    size, entries = A.shape[0] // blocks, A.data.reshape(blocks, -1)
    pattern = A.indices[: entries.shape[1]], A.indptr[: size + 1]
    rows = np.add.reduceat(abs(entries).mean(axis=0), pattern[1][:-1])
    relative, groups = entries / np.repeat(rows, np.diff(pattern[1])), [np.arange(blocks)]
    while len(groups) < min(most, blocks) and np.ptp(entries, axis=0).any():
        own = relative[groups[0]] - relative[groups[0]].mean(axis=0)
        principal = np.linalg.eigh(own @ own.T)[1][:, -1]
        groups = sorted(groups[1:] + np.array_split(groups[0][principal.argsort()], 2), key=len, reverse=True)
    parts = [
        make(sp.csr_array((entries[group].mean(axis=0), *pattern), shape=(size, size))) for group in groups
    ]
    P = Shared(pack_statistics(0), parts, groups, np.argsort(np.concatenate(groups)))
    error = smooth_error(A, lambda b: np.asarray(_solve(P, b)))
    return dataclasses.replace(
        P, statistics=pack_statistics(sum(part.nnz for part in parts), parts[0].drop_tol, error)
    )


_solve = jax.jit(Shared.solve)
