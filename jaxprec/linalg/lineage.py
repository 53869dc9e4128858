"""A sequence of factorisations, each made on the pattern of an earlier one while that still suits."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from jaxprec import native

BASES, PARENTS = 6, 1024  # how many are remembered
ALIKE = 0.1  # the share by which a matrix may have more or fewer nonzeros than its base
PARTS = ("data", "indices", "indptr")


class Refactorable(Protocol):
    def refactored(self, A: sp.csr_array) -> Self | None:
        """Factors of A on this one's pattern, whatever its values, or None if they would be worse."""


F = TypeVar("F", bound=Refactorable)


class Base(NamedTuple):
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
class Lineage:
    """It notes whose pattern each matrix took, so that a resumed run makes the same factors to the bit.

    Attributes:
        bases: by digest, the latest matrices that were factored afresh.
        parents: by digest, that of the base of each of the latest matrices.
    """

    bases: dict[str, Base] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    _factors: dict[str, Any] = field(default_factory=dict)  # some on the pattern of each base in use

    def factored(self, kind: str, fresh: Callable[[sp.csr_array], F], A: sp.csr_array) -> F:
        """Factors of A. `kind` names the function `fresh` and its settings."""
        if not native.has_routines():  # which alone could use an earlier pattern
            return fresh(A)
        is_new = (name := _digest(kind, A)) not in self.parents
        base, made = self._latest_like(kind, A) if is_new else self.parents[name], None
        if base != name and base in self.bases:
            made = (self._factors.pop(base, None) or fresh(self.bases[base].matrix)).refactored(A)
        if made is None:
            base, made = name, fresh(A)
            if is_new:
                self.bases[name] = Base(kind, A)
        self.parents[name], self._factors[base] = base, made
        for latest, most in (self.bases, BASES), (self.parents, PARENTS):
            if len(latest) > most:
                del latest[next(iter(latest))]
        self._factors = {name: own for name, own in self._factors.items() if name in self.bases}
        return made

    def snapshot(self) -> "Lineage":
        return Lineage(dict(self.bases), dict(self.parents))

    def _latest_like(self, kind: str, A: sp.csr_array) -> str:
        nonzeros = np.count_nonzero(A.data)
        for name, (own, B) in reversed(self.bases.items()):
            if (own, B.shape) == (kind, A.shape) and abs(
                np.count_nonzero(B.data) - nonzeros
            ) <= ALIKE * nonzeros:
                return name
        return ""


def _digest(kind: str, A: sp.csr_array) -> str:
    digest = hashlib.sha256(kind.encode())
    for part in PARTS:
        digest.update(np.ascontiguousarray(getattr(A, part)).data)
    return digest.hexdigest()[:16]
