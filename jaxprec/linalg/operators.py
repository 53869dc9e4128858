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
    """Two plans, which a subclass combines into one."""

    first: Plan
    second: Plan

    @property
    def n(self) -> int:
        return self.second.n

    @property
    def backend(self) -> str:
        """The backend of the sparse plans, since every backend has the same dense ones."""
        return self.first.backend if self.second.backend == "dense" else self.second.backend


@jax.tree_util.register_dataclass
class _Product(_Pair):
    """second @ first."""

    def apply(self, b: jax.Array) -> jax.Array:
        return self.second.apply(self.first.apply(b))


@jax.tree_util.register_dataclass
class _Sum(_Pair):
    """first + second."""

    def apply(self, b: jax.Array) -> jax.Array:
        return self.first.apply(b) + self.second.apply(b)


@jax.tree_util.register_dataclass
class _Update(_Pair):
    """I + second @ first."""

    def apply(self, b: jax.Array) -> jax.Array:
        return b + self.second.apply(self.first.apply(b))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Corrected(_Pair):
    """first + second @ (I − matrix @ first)."""

    matrix: Plan

    def apply(self, b: jax.Array) -> jax.Array:
        x = self.first.apply(b)
        return x + self.second.apply(b - self.matrix.apply(x))


class Operator(NamedTuple):
    """A linear map, not always square, as its own plan (`forward`) and its transpose's (`backward`)."""

    forward: Plan
    backward: Plan

    @property
    def T(self) -> Operator:
        return Operator(self.backward, self.forward)

    def __matmul__(self, other: Operator) -> Operator:
        return Operator(_Product(other.forward, self.forward), _Product(self.backward, other.backward))

    def plus(self, other: Operator) -> Operator:
        return Operator(_Sum(self.forward, other.forward), _Sum(self.backward, other.backward))


def identity_plus(left: Operator, right: Operator) -> Operator:
    """I + left @ right."""
    return Operator(_Update(right.forward, left.forward), _Update(left.backward, right.backward))


def corrected(first: Operator, A: Operator, second: Operator) -> Operator:
    """first + second (I − A first): two rough inverses of A, one after the other."""
    forward = _Corrected(first.forward, second.forward, A.forward)
    return Operator(forward, _Corrected(second.backward, first.backward, A.backward))


@dataclasses.dataclass(frozen=True)
class OnDevice:
    """A planner: it makes the operators of SciPy's matrices, for one backend and precision."""

    backend: str
    dtype: np.dtype

    def product(self, A: sp.sparray) -> Operator:
        return Operator(*backends.choose(self.backend).products(sp.csr_array(A), self.dtype))

    def in_full(self, A: np.ndarray) -> Operator:
        return Operator(*dense.products(sp.csr_array(A), self.dtype))

    def substitution(self, T: sp.csr_array, lower: bool) -> Operator:
        factors = Factors.of_triangle(T, lower)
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
    """A planner whose products are `Deferred`, and so take no memory in a direction that is never used."""

    def product(self, A: sp.sparray) -> Operator:
        return self.product_of(lambda: A)

    def product_of(self, matrix: Callable[[], sp.sparray]) -> Operator:
        """The product with `matrix()`, which is not called until a plan is needed."""
        plan = partial(backends.choose(self.backend).product, dtype=self.dtype)
        forward = Lazy(lambda: plan(matrix().tocsr()))
        backward = Lazy(lambda: plan(matrix().T.tocsr()))
        return Operator(Deferred(forward), Deferred(backward))


class OnHost:
    """A planner whose operators act on NumPy's vectors (n,), for where JAX may not be called."""

    def product(self, A: Any) -> Operator:
        return Operator(_Function(A.__matmul__, A.shape[0]), _Function(A.T.__matmul__, A.shape[1]))

    in_full = product

    def substitution(self, T: sp.csr_array, lower: bool) -> Operator:
        forward = partial(_substituted, T, lower)
        backward = partial(_substituted, T.T.tocsr(), not lower)
        return Operator(_Function(forward, T.shape[0]), _Function(backward, T.shape[0]))


class _Function(NamedTuple):
    """A Python function as a plan."""

    apply: Any
    n: int
    backend: str = "host"


def _substituted(T: sp.csr_array, lower: bool, b: np.ndarray) -> np.ndarray:
    """T⁻¹b, as one Gauss-Seidel sweep from zero."""
    n = len(b)
    x = np.zeros(n)
    start, stop, step = (0, n, 1) if lower else (n - 1, -1, -1)
    gauss_seidel(T.indptr, T.indices, T.data, x, b, start, stop, step)
    return x
