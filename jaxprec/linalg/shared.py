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
    """A block-diagonal P, in which each group of blocks has the preconditioner of its mean.

    A group takes one solve with many columns.
    """

    parts: list[Preconditioner]  # one for each group
    groups: list[np.ndarray]  # the numbers of each group's blocks
    order: np.ndarray  # each block's place when the groups lie end to end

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
        size = len(self.order) * self.parts[0].shape[0]
        return size, size

    @property
    def backend(self) -> str:
        return self.parts[0].backend


@dataclasses.dataclass
class SharedFactory(PreconditionerFactory):
    """Makes a `Shared` P for `blocks` blocks of one pattern, in at most `most` groups of similar ones."""

    inner: PreconditionerFactory
    blocks: int
    most: int

    def build(self, A: sp.csr_array, drop_tol: float | None = None) -> Shared:
        size = A.shape[0] // self.blocks
        entries = A.data.reshape(self.blocks, -1)
        indices = A.indices[: entries.shape[1]]
        starts = A.indptr[: size + 1]
        groups = self._groups(entries, starts)
        means = [sp.csr_array((entries[g].mean(axis=0), indices, starts), shape=(size, size)) for g in groups]
        parts = [self.inner.build(mean) for mean in means]
        P = Shared(pack_statistics(0), parts, groups, np.argsort(np.concatenate(groups)))
        error = smooth_error(A, lambda b: solve_on_host(P, b))
        statistics = pack_statistics(sum(part.nnz for part in parts), parts[0].drop_tol, error)
        return dataclasses.replace(P, statistics=statistics)

    def _groups(self, entries: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
        """Groups of blocks with similar `entries`, by halving the largest along its principal component."""
        row_sizes = np.add.reduceat(abs(entries).mean(axis=0), starts[:-1])
        relative = entries / np.repeat(row_sizes, np.diff(starts))
        groups = [np.arange(self.blocks)]
        while len(groups) < min(self.most, self.blocks) and np.ptp(entries, axis=0).any():
            largest, *others = groups
            centred = relative[largest] - relative[largest].mean(axis=0)
            _, components = np.linalg.eigh(centred @ centred.T)
            halves = np.array_split(largest[components[:, -1].argsort()], 2)
            groups = sorted(others + halves, key=len, reverse=True)
        return groups
