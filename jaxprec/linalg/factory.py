"""How a method gets P for each matrix that it meets."""

import abc
import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import scipy.sparse as sp

from jaxprec.errors import InputError
from jaxprec.linalg.diagonal import identity
from jaxprec.linalg.incomplete import ILU, ilu
from jaxprec.linalg.lineage import PatternHistory
from jaxprec.linalg.partition import whole
from jaxprec.linalg.preconditioner import Preconditioner


class PreconditionerFactory(abc.ABC):
    """Makes P for each matrix of a run. Pass one, or a plain function of the matrix, as `preconditioner=`.

    Attributes:
        adjustable: whether `build` heeds `drop_tol`. The run then tightens P until P⁻¹A is close to the
            identity. It takes P's error to be about proportional to `P.drop_tol`.

    Example:
        >>> class Shifted(PreconditionerFactory):
        ...     def build(self, A, drop_tol=None):
        ...         return jp.ilu(A + 1e-3 * scipy.sparse.eye_array(A.shape[0]))
    """

    adjustable: bool = False

    @abc.abstractmethod
    def build(self, A: sp.csr_array, drop_tol: float | None = None) -> Preconditioner:
        """P for the float64 matrix A, (N, N). `drop_tol` is None unless the run has had to tighten P."""


Preconditioning = PreconditionerFactory | Callable[..., Preconditioner] | Preconditioner | None
"""A factory, a function of the SciPy matrix such as `ilu` or `jacobi`, P itself, or None for none."""


@dataclasses.dataclass
class _Checked(PreconditionerFactory):
    """Calls a user's `function` on the whole matrix, and refuses a result that is no P for it."""

    function: Callable[..., object]
    adjustable: bool

    def build(self, A: sp.csr_array, drop_tol: float | None = None) -> Preconditioner:
        A = whole(A)
        P = self.function(A) if drop_tol is None else self.function(A, drop_tol=drop_tol)
        if not isinstance(P, Preconditioner):
            raise InputError(f"{P!r} is no preconditioner. Give jp.ilu, jp.jacobi, one they made, or None.")
        if jax.tree_util.all_leaves([P]):
            raise InputError(f"{type(P).__name__} is no pytree. Use jax.tree_util.register_dataclass on it.")
        if P.shape != A.shape:
            raise InputError(f"The preconditioner has shape {P.shape}, but the system {A.shape}.")
        return P


def as_factory(given: Preconditioning, lineage: PatternHistory | None = None) -> PreconditionerFactory:
    """The factory for whatever a user has `given` as a preconditioner.

    A function is adjustable if it leaves a parameter `drop_tol` at None, as `ilu` and its partials do.
    Those alone are updated along a `lineage`. Any other function may factor something else than its matrix.
    """
    if isinstance(given, PreconditionerFactory):
        return _Checked(given.build, given.adjustable)
    if given is None:
        return _Checked(identity, adjustable=False)
    if not callable(given):
        return _Checked(lambda A: given, adjustable=False)
    tolerance = inspect.signature(given).parameters.get("drop_tol")
    adjustable = tolerance is not None and tolerance.default is None
    bound = partial(given)
    if lineage and bound.func is ilu and not bound.args:
        return _Checked(partial(_ilu_along, lineage, **bound.keywords), adjustable)
    return _Checked(given, adjustable)


def _ilu_along(lineage: PatternHistory, A: sp.csr_array, **options: Any) -> ILU:
    real_ilu = cast(Callable[[sp.csr_array], ILU], partial(ilu, **options))
    return lineage.factored(f"ilu {sorted(options.items())}", real_ilu, A)
