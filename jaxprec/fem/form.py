"""A user's weak form: tracing it, and checking what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.field import Field
from jaxprec.fem.integrand import Integrand, Jet
from jaxprec.frozen import Frozen
from jaxprec.system.at import At, Values
from jaxprec.system.missing import STAYS_REAL, MissingFeature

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
        """Trace a `function` of tuples of jets. It gets second derivatives and the metric only if it asks.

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

        features: set[str] = set()
        while True:
            try:
                frozen = Frozen(value, *_example(fields, dim, sides, args, features))
                return cls(Integrand(frozen), fields, label)
            except MissingFeature as missing:
                if missing.feature not in {"hess", "metric"} - features:
                    raise
                features.add(missing.feature)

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
        """The number of rows of a field's z."""
        return len(self.integrand.zeros[0])

    @property
    def has_hessians(self) -> bool:
        """Whether the form's jets have second derivatives."""
        jets, _, _ = self.frozen.example
        return jets[0].second is not None

    @property
    def reads_size(self) -> bool:
        """Whether the form reads `at.h`, which stands for a cell's size in every direction."""
        return bool(self.integrand.reads.h)

    @property
    def reads_old(self) -> bool:
        """Whether the form reads a field's values after the last step."""
        return any(any(jet.previous) for jet in self.frozen.reads[0])

    @property
    def calls_lapack(self) -> bool:
        """Whether the form factors matrices, and so on a CPU must take few points at once."""
        return self.integrand.calls_lapack()

    def is_linear(self) -> bool:
        return self.integrand.is_linear()

    def has_fixed_tangent(self) -> bool:
        return self.integrand.has_fixed_tangent()

    def depends_on_time(self) -> bool:
        return bool(self.integrand.reads.t)

    def time_orders(self) -> list[int]:
        """The highest time derivative of each field that the form uses, on either side of a facet."""
        return np.reshape(self.integrand.time_orders, (-1, len(self.fields))).max(axis=0).tolist()


def _example(
    fields: Sequence[Field], dim: int, sides: int, args: Values, features: set[str]
) -> tuple[list[Jet], list[Jet], At]:
    """The arguments to trace a form with: the fields' jets, the test functions' jets and the point."""

    def test_jet(field: Field) -> Jet:
        ones: Any = [np.ones(field.shape + (dim,) * order) for order in range(3)]
        return Jet(ones[0], ones[1], second=ones[2] if "hess" in features else None)

    def field_jet(field: Field) -> Jet:
        jet = test_jet(field)
        return replace(jet, rates=(jet.val, jet.val), rate_grad=jet.grad, previous=(jet.val, jet.grad))

    x: Any = np.ones(dim)
    metric: Any = np.eye(dim) if "metric" in features else None
    at = At(x, t=x[0], _normal=x if sides else None, _h=x[0], _args=args, _metric=metric)
    if sides == 2:
        fields = [*fields, *fields]
        at = replace(at, _minus=at)
    return list(map(field_jet, fields)), list(map(test_jet, fields)), at


def _checked(result: Any, label: str) -> jax.Array:
    value = None if result is None else jnp.asarray(result)
    if value is None or value.size != 1:
        got = "None" if value is None else f"{value.dtype} of shape {value.shape}"
        raise InputError(
            f"{label} must return one number for one point, but it returned {got}. Contract vectors with `@` "
            "and matrices with `jnp.vdot`."
        )
    if jnp.iscomplexobj(value):
        raise MissingFeature("complex", f"{label} is complex. {STAYS_REAL}")
    return value.reshape(()).astype(float)
