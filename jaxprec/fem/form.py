"""A user's weak form: tracing it, and checking what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxprec.errors import InputError
from jaxprec.fem.field import Field
from jaxprec.fem.integrand import Integrand, Jet
from jaxprec.frozen import Frozen
from jaxprec.kernels import POINTS, is_tracing, over_rows
from jaxprec.powers import LINEAR
from jaxprec.system import At
from jaxprec.system.field import STAYS_REAL, Lacking, Values

WeakForm = Callable[[Any, Any, At], Any]
"""(u, v, at) to the integrand. u and v are `Jet`s, or tuples of them if the fields came as a list."""


@dataclass(frozen=True, eq=False)
class Form:
    """One term of a system.

    Attributes:
        integrand: the user's function, as it was when the system was built.
        fields: those of the system.
        label: what messages call the term.
    """

    integrand: Integrand
    fields: tuple[Field, ...]
    label: str

    @classmethod
    def traced(
        cls,
        function: WeakForm,
        fields: tuple[Field, ...],
        label: str,
        dim: int,
        sides: int,
        args: Values,
    ) -> Form:
        """`function` takes tuples of jets. It is given second derivatives and the metric only if it asks.

        `sides` is 0 in cells and at points, 1 on a boundary, and 2 between cells, where the tuples hold all
        the fields on one side and then on the other.
        """

        def value(jets: Sequence[Jet], tests: Sequence[Jet], at: At) -> jax.Array:
            try:
                return _checked(function(tuple(jets), tuple(tests), at), label)
            except AttributeError as error:
                if "has no attribute grad" not in str(error).replace("'", ""):
                    raise
                raise InputError(
                    f"{label} takes the grad of a value. Only a field has one: that of u.dt is u.rate.grad."
                ) from error

        asked: set[str] = set()
        while True:
            try:
                return cls(
                    Integrand(Frozen(value, *_example(fields, dim, sides, args, asked))), fields, label
                )
            except Lacking as lack:
                if lack.what not in {"hess", "metric"} - asked:
                    raise
                asked.add(lack.what)

    @property
    def example(self) -> Values:
        """Ones, in the shapes of what `at.args` holds."""
        return dict(self.integrand.at.args)

    @property
    def frozen(self) -> Frozen:
        return self.integrand.function

    @property
    def on_facets(self) -> bool:
        return self.integrand.at.has_normal

    @property
    def width(self) -> int:
        """The rows of a field's z."""
        return len(self.integrand.zeros[0])

    @property
    def reads_size(self) -> bool:
        """Whether it reads `at.h`, which stands for a cell's size in every direction."""
        return bool(self.integrand.reads.h)

    @property
    def reads_old(self) -> bool:
        """Whether it reads a field's values after the last step."""
        return any(any(jet.previous) for jet in self.frozen.reads[0])

    @property
    def calls_lapack(self) -> bool:
        """Whether it factors matrices, and so on a CPU must take few points at once."""
        return self.integrand.calls_lapack()

    def is_linear(self) -> bool:
        return self.integrand.is_linear()

    def has_fixed_tangent(self) -> bool:
        return self.integrand.has_fixed_tangent()

    def depends_on_time(self) -> bool:
        return bool(self.integrand.reads.t)

    def time_orders(self) -> list[int]:
        return np.reshape(self.integrand.time_orders, (-1, len(self.fields))).max(axis=0).tolist()

    def check_linear_in_test(self, points: np.ndarray) -> None:
        """Differentiation would silently drop a term without v, or with v twice. Look for one at `points`."""
        if self.integrand.function.powers_of(1) == LINEAR and not is_tracing():
            return
        stray = over_rows(Partial(_untested, self.integrand.function), [points], POINTS)
        if isinstance(stray, jax.core.Tracer):
            raise InputError("A System cannot be built under jit, grad or vmap. Use `assemble` for that.")
        if np.nan_to_num(stray).any() or not self.integrand.is_linear_in_test():
            raise InputError(
                f"{self.label} is not linear in the test function. Each term needs v.val or v.grad as a "
                "factor exactly once: a source f enters as `- f * v.val`."
            )

    def check_linear_in_complex(self, points: np.ndarray) -> None:
        """For a form of alternating real and imaginary parts: at `points`, i u must give i times as much."""
        if not self.is_linear():
            raise InputError(
                f"{self.label} is nonlinear in a complex problem, where only linear forms are supported. "
                "State the real and the imaginary part as two real fields."
            )
        if over_rows(Partial(_conjugates, self.integrand), [points], POINTS).any():
            raise InputError(
                f"{self.label} conjugates the complex field, or takes a part of it. jnp.vdot conjugates its "
                "first argument, so put the test function there: `jnp.vdot(v.grad, u.grad)`."
            )


def _example(
    fields: Sequence[Field], dim: int, sides: int, args: Values, asked: set[str]
) -> tuple[list[Jet], list[Jet], At]:
    def jet(field: Field, is_test: bool) -> Jet:
        ones: Any = [np.ones(field.shape + (dim,) * order) for order in range(3)]
        test = Jet(ones[0], ones[1], second=ones[2] if "hess" in asked else None)
        return (
            test if is_test else replace(test, rates=(ones[0],) * 2, rate_grad=ones[1], previous=(*ones[:2],))
        )

    x: Any = np.ones(dim)
    metric: Any = np.eye(dim) if "metric" in asked else None
    at = At(x, x[0], x if sides else None, x[0], args, metric)
    if sides == 2:
        fields, at = [*fields, *fields], replace(at, _minus=at)
    return [jet(field, False) for field in fields], [jet(field, True) for field in fields], at


def _checked(result: Any, label: str) -> jax.Array:
    value = None if result is None else jnp.asarray(result)
    if value is None or value.size != 1:
        got = "None" if value is None else f"{value.dtype} of shape {value.shape}"
        raise InputError(
            f"{label} must return one number for one point, but it returned {got}. Contract vectors with `@` "
            "and matrices with `jnp.vdot`."
        )
    if jnp.iscomplexobj(value):
        raise Lacking("complex", f"{label} is complex. {STAYS_REAL}")
    return value.reshape(()).astype(float)


def _untested(function: Frozen, x: jax.Array) -> jax.Array:
    """The form's value at some state, for a test function of zero."""
    jets, tests, at = function.example
    random = np.random.default_rng(0)
    jets = jax.tree.map(lambda ones: random.uniform(1, 2, ones.shape), jets)
    return function(jets, jax.tree.map(np.zeros_like, tests), replace(at, x=x, t=np.float64(0.37)))


def _conjugates(integrand: Integrand, x: jax.Array) -> jax.Array:
    """Whether the flux of i u differs from i times that of u."""
    random = np.random.default_rng(0)
    states = [[random.uniform(-1, 1, z.shape).view(complex) for z in integrand.zeros] for _ in range(3)]
    at = replace(integrand.at, x=x)

    def change(factor: complex) -> jax.Array:
        direction = jax.tree.map(lambda z: (factor * z).view(float), states)
        flux = jax.jvp(lambda own: integrand.flux(own, at), ([integrand.zeros] * 3,), (direction,))[1]
        parts = jnp.hstack(flux)
        return parts[:, ::2] + 1j * parts[:, 1::2]

    plain = change(1)
    return abs(change(1j) - 1j * plain).max() > 1e-10 * abs(plain).max()
