"""A sequence of factorisations, each made on the pattern of an earlier one while that still suits."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from jaxprec import native

MOST_BASES = 6  # that are remembered
MOST_PARENTS = 1024
ALIKE = 0.1  # the share by which a matrix may have more or fewer nonzeros than its base
PARTS = ("data", "indices", "indptr")


class Refactorable(Protocol):
    """Factors that can lend their pattern to another matrix."""

    def refactored(self, A: sp.csr_array) -> Self | None:
        """Factors of A on this one's pattern, whatever its values, or None if they would be worse."""


F = TypeVar("F", bound=Refactorable)


class Base(NamedTuple):
    """A matrix that was factored afresh, and the `kind` of that factorisation."""

    kind: str
    matrix: sp.csr_array

    @classmethod
    def of(cls, kind: str, arrays: Mapping[str, np.ndarray]) -> Self:
        n = len(arrays["indptr"]) - 1
        return cls(kind, sp.csr_array(tuple(arrays[part] for part in PARTS), shape=(n, n)))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {part: getattr(self.matrix, part) for part in PARTS}


@dataclass
class PatternHistory:
    """A record of whose pattern each matrix's factors took, so that a resumed run repeats them to the bit.

    Attributes:
        bases: by digest, the latest matrices that were factored afresh.
        parents: for the digest of each of the latest matrices, the digest of its base.
    """

    bases: dict[str, Base] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    _factors: dict[str, Any] = field(default_factory=dict)  # by base, the latest factors on its pattern

    def factored(self, kind: str, fresh: Callable[[sp.csr_array], F], A: sp.csr_array) -> F:
        """Factors of A. `kind` names the function `fresh` and its settings."""
        if not native.has_routines():  # which alone could use an earlier pattern
            return fresh(A)
        name = _digest(kind, A)
        is_new = name not in self.parents
        base = self._latest_like(kind, A) if is_new else self.parents[name]
        factors = None
        if base != name and base in self.bases:
            factors = self._take_factors(base, fresh).refactored(A)
        if factors is None:
            base = name
            factors = fresh(A)
            if is_new:
                self.bases[name] = Base(kind, A)
        self.parents[name] = base
        self._factors[base] = factors
        self._forget_oldest()
        return factors

    def snapshot(self) -> "PatternHistory":
        return PatternHistory(dict(self.bases), dict(self.parents))

    def _latest_like(self, kind: str, A: sp.csr_array) -> str:
        """The digest of the latest base of this kind with A's shape and about as many nonzeros, if any."""
        nonzeros = np.count_nonzero(A.data)
        for name, base in reversed(self.bases.items()):
            if base.kind != kind or base.matrix.shape != A.shape:
                continue
            if abs(np.count_nonzero(base.matrix.data) - nonzeros) <= ALIKE * nonzeros:
                return name
        return ""

    def _take_factors(self, base: str, fresh: Callable[[sp.csr_array], F]) -> F:
        """Factors on a base's pattern. A resumed run has none yet, and factors the base again."""
        return self._factors.pop(base, None) or fresh(self.bases[base].matrix)

    def _forget_oldest(self) -> None:
        if len(self.bases) > MOST_BASES:
            del self.bases[next(iter(self.bases))]
        if len(self.parents) > MOST_PARENTS:
            del self.parents[next(iter(self.parents))]
        self._factors = {base: factors for base, factors in self._factors.items() if base in self.bases}


def _digest(kind: str, A: sp.csr_array) -> str:
    digest = hashlib.sha256(kind.encode())
    for part in PARTS:
        digest.update(np.ascontiguousarray(getattr(A, part)).data)
    return digest.hexdigest()[:16]
