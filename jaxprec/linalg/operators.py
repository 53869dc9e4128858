"""Sums and products of a backend's plans, each with its transpose."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp
from pyamg.amg_core import gauss_seidel

from jaxprec.lazy import Lazy
from jaxprec.linalg import backends, dense
from jaxprec.linalg.factors import Factors, Plan


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Pair:
    first: Plan
    second: Plan

    @property
    def n(self) -> int:
        return self.second.n

    @property
    def backend(self) -> str:
        """The sparse plans', as a small dense matrix is the same on all."""
        return self.first.backend if self.second.backend == "dense" else self.second.backend


@jax.tree_util.register_dataclass
class _Product(_Pair):
    def apply(self, b: jax.Array) -> jax.Array:
        return self.second.apply(self.first.apply(b))


@jax.tree_util.register_dataclass
class _Sum(_Pair):
    def apply(self, b: jax.Array) -> jax.Array:
        return self.first.apply(b) + self.second.apply(b)


@jax.tree_util.register_dataclass
class _Update(_Pair):
    def apply(self, b: jax.Array) -> jax.Array:
        return b + self.second.apply(self.first.apply(b))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Corrected(_Pair):
    matrix: Plan

    def apply(self, b: jax.Array) -> jax.Array:
        x = self.first.apply(b)
        return x + self.second.apply(b - self.matrix.apply(x))


class Operator(NamedTuple):
    """A linear map, not always square."""

    forward: Plan
    backward: Plan

    @property
    def T(self) -> Operator:
        return Operator(self.backward, self.forward)

    def __matmul__(self, other: Operator) -> Operator:
        return Operator(_Product(other.forward, self.forward), _Product(self.backward, other.backward))

    def plus(self, other: Operator) -> Operator:
        return Operator(*map(_Sum, self, other))


def identity_plus(left: Operator, right: Operator) -> Operator:
    """I + left @ right."""
    return Operator(_Update(right.forward, left.forward), _Update(left.backward, right.backward))


def corrected(first: Operator, A: Operator, second: Operator) -> Operator:
    """first + second (I − A first): two rough inverses of A, one after the other."""
    forward = _Corrected(first.forward, second.forward, A.forward)
    return Operator(forward, _Corrected(second.backward, first.backward, A.backward))


@dataclasses.dataclass(frozen=True)
class OnDevice:
    """Makes operators of SciPy's matrices, for a backend."""

    backend: str
    dtype: np.dtype

    def product(self, A: sp.sparray) -> Operator:
        return Operator(*backends.choose(self.backend).products(sp.csr_array(A), self.dtype))

    def in_full(self, A: np.ndarray) -> Operator:
        return Operator(*dense.products(sp.csr_array(A), self.dtype))

    def substitution(self, T: sp.csr_array, lower: bool) -> Operator:
        order = np.arange(T.shape[0])
        factors = Factors((T,), (lower,), order, order)
        return Operator(*backends.choose(self.backend).solves(factors, self.dtype))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Deferred:
    """A plan that is made when it is first passed to JAX."""

    plan: Lazy[Any]

    @property
    def n(self) -> int:
        return self.plan.value.n

    @property
    def backend(self) -> str:
        return self.plan.value.backend

    def apply(self, b: jax.Array) -> jax.Array:
        return self.plan.value.apply(b)


class Deferring(OnDevice):
    """Its products take no memory in a direction that is never used."""

    def product(self, A: sp.sparray) -> Operator:
        return self.product_of(lambda: A)

    def product_of(self, matrix: Callable[[], sp.sparray]) -> Operator:
        plan = partial(backends.choose(self.backend).product, dtype=self.dtype)
        forward = Lazy(lambda: plan(matrix().tocsr()))
        return Operator(Deferred(forward), Deferred(Lazy(lambda: plan(matrix().T.tocsr()))))


class OnHost:
    """The same for NumPy's vectors (n,), where JAX may not be called."""

    def product(self, A: Any) -> Operator:
        return Operator(_Function(A.__matmul__, A.shape[0]), _Function(A.T.__matmul__, A.shape[1]))

    in_full = product

    def substitution(self, T: sp.csr_array, lower: bool) -> Operator:
        ways = (T, lower), (T.T.tocsr(), not lower)
        return Operator(*(_Function(partial(_substituted, *way), T.shape[0]) for way in ways))


class _Function(NamedTuple):
    apply: Any
    n: int
    backend: str = "host"


def _substituted(T: sp.csr_array, lower: bool, b: np.ndarray) -> np.ndarray:
    x, n = np.zeros(len(b)), len(b)
    gauss_seidel(T.indptr, T.indices, T.data, x, b, *((0, n, 1) if lower else (n - 1, -1, -1)))
    return x
