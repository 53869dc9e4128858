"""A few factorisations for the many blocks of a block-diagonal matrix."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike

from jaxprec.linalg.factory import PreconditionerFactory
from jaxprec.linalg.preconditioner import Measured, Preconditioner, pack_statistics, solve_on_host
from jaxprec.linalg.quality import smooth_error
from jaxprec.linalg.transforms import operand


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shared(Measured):
    """Each group of blocks has the preconditioner of its mean, and takes one many-column solve."""

    parts: list[Preconditioner]
    groups: list[np.ndarray]
    order: np.ndarray  # of each block among the groups' blocks

    def solve(self, b: ArrayLike) -> jax.Array:
        b = operand(b, self.shape[0])
        blocks = b.reshape(len(self.order), -1, *b.shape[1:])
        solved = [jax.vmap(P.solve)(blocks[group]) for P, group in zip(self.parts, self.groups, strict=True)]
        return jnp.concatenate(solved)[self.order].reshape(b.shape)

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, parts=[P.T for P in self.parts])

    @property
    def shape(self) -> tuple[int, int]:
        return (size := len(self.order) * self.parts[0].shape[0]), size

    @property
    def backend(self) -> str:
        return self.parts[0].backend


@dataclasses.dataclass
class SharedFactory(PreconditionerFactory):
    """For `blocks` blocks of one pattern, in at most `most` groups of similar ones."""

    inner: PreconditionerFactory
    blocks: int
    most: int

    def build(self, A: sp.csr_array, drop_tol: float | None = None) -> Shared:
        size, entries = A.shape[0] // self.blocks, A.data.reshape(self.blocks, -1)
        pattern = A.indices[: entries.shape[1]], A.indptr[: size + 1]
        rows = np.add.reduceat(abs(entries).mean(axis=0), pattern[1][:-1])
        relative, groups = entries / np.repeat(rows, np.diff(pattern[1])), [np.arange(self.blocks)]
        while len(groups) < min(self.most, self.blocks) and np.ptp(entries, axis=0).any():
            centred = relative[groups[0]] - relative[groups[0]].mean(axis=0)
            order = np.linalg.eigh(centred @ centred.T)[1][:, -1].argsort()
            groups = sorted(groups[1:] + np.array_split(groups[0][order], 2), key=len, reverse=True)
        means = [sp.csr_array((entries[g].mean(axis=0), *pattern), shape=(size, size)) for g in groups]
        parts = [self.inner.build(mean) for mean in means]
        P = Shared(pack_statistics(0), parts, groups, np.argsort(np.concatenate(groups)))
        error = smooth_error(A, lambda b: solve_on_host(P, b))
        statistics = pack_statistics(sum(part.nnz for part in parts), parts[0].drop_tol, error)
        return dataclasses.replace(P, statistics=statistics)
