"""A user's weak form, as a function of one flat vector of values and derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.space import Field
from jaxprec.mapping import pointwise
from jaxprec.system import At
from jaxprec.system.complex_valued import joined
from jaxprec.system.field import STAYS_REAL, Lacking, Values
from jaxprec.tracing import calls_lapack, depends_on_input, frozen, switches_on_input


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Jet:
    """A field or a test function at one point. `grad[i, j]` is the derivative of component i along x_j."""

    val: jax.Array
    grad: jax.Array
    rates: tuple[jax.Array, ...] = ()
    second: jax.Array | None = None  # `hess`, in the forms that read it

    @property
    def hess(self) -> jax.Array:
        """The second derivatives in space, inside the cell: `hess[..., j, k]` is along x_j and x_k."""
        if self.second is None:
            raise Lacking("hess", "u.hess and u.laplacian exist only in a weak form.")
        return self.second

    @property
    def laplacian(self) -> jax.Array:
        """The trace of `hess`, in the field's shape."""
        return jnp.trace(self.hess, axis1=-2, axis2=-1)

    @property
    def dt(self) -> jax.Array:
        """The derivative in time."""
        if not self.rates:
            raise InputError("A test function has a time derivative only on a mesh from `Mesh.extrude`.")
        return self.rates[0]

    @property
    def dtt(self) -> jax.Array:
        """The second derivative in time."""
        if len(self.rates) < 2:
            raise InputError(
                "Only a field that is marched has dtt. On a space-time mesh, integrate by parts: "
                "`- u.dt * v.dt`."
            )
        return self.rates[1]


WeakForm = Callable[[Any, Any, At], Any]
"""(u, v, at) to the integrand. u and v are `Jet`s, or tuples of them if the fields came as a list."""


@dataclass(frozen=True, eq=False)
class Form:
    """Its methods take `zs`, the vector z of the fields and then those of their two time derivatives."""

    function: WeakForm
    fields: tuple[Field, ...]
    several: bool
    dim: int
    on_facets: bool
    label: str
    example: Values  # of what `at.args` holds
    reads: frozenset[str] = frozenset()  # of "hess" and "metric", which cost the other forms nothing

    @property
    def width(self) -> int:
        """The length of a component's jet: its value, its gradient, and if the form reads it its Hessian."""
        return 1 + self.dim + self.dim**2 * ("hess" in self.reads)

    @property
    def size(self) -> int:
        """The length of z: field after field, each entry of the jet for all the field's components."""
        return self.width * sum(f.size for f in self.fields)

    def traced(self) -> Form:
        """The form as it is now, provided with all that it asks for."""
        try:
            self._frozen  # noqa: B018
        except Lacking as lack:
            if lack.what not in {"hess", "metric"} - self.reads:
                raise
            return replace(self, reads=self.reads | {lack.what}).traced()
        return self

    def __call__(self, zs: Sequence[Any], test: Any, at: At) -> jax.Array:
        return self._frozen(zs, test, at).astype(jnp.result_type(test))

    def flux(self, zs: Sequence[Any], at: At) -> jax.Array:
        return jax.grad(self, argnums=1)(zs, jnp.zeros_like(zs[0]), at)

    def tangent(self, zs: Sequence[Any], derivatives: Any, at: At) -> jax.Array:
        """The flux's derivative with respect to a z on which each of `zs` depends with its slope."""

        def moved(change: jax.Array) -> jax.Array:
            return self.flux([z + d * change for z, d in zip(zs, derivatives, strict=True)], at)

        return jax.jacfwd(moved)(jnp.zeros_like(zs[0]))

    def probe(self, at: At, args: Values) -> jax.Array:
        """Its value at some state, to see what it depends on."""
        return self(self._ones(), self._ones()[0], replace(at, _args=args))

    def is_linear(self) -> bool:
        ones = self._ones()
        bends = depends_on_input(lambda zs: self.tangent(zs, [1, 1, 1], self._at()), ones)
        return not (bends or switches_on_input(lambda zs: self(zs, ones[0], self._at()), ones))

    @cached_property
    def calls_lapack(self) -> bool:
        """Whether it factors matrices on a CPU, and so must take few points at once."""
        return jax.default_backend() == "cpu" and calls_lapack(
            self, self._ones(), self._ones()[0], self._at()
        )

    def depends_on_time(self) -> bool:
        return depends_on_input(lambda t: self(self._ones(), self._ones()[0], self._at(t=t)), 0.0)

    def time_orders(self) -> list[int]:
        """The highest time derivative of each field that the form uses."""

        def varied(field: int, order: int, rate: jax.Array) -> jax.Array:
            jets = self.jets(*self._ones())
            rates = list(jets[field].rates)
            rates[order - 1] = rate
            jets[field] = replace(jets[field], rates=tuple(rates))
            return self._evaluate(jets, self.jets(self._ones()[0]), self._at())

        return [
            next((n for n in (2, 1) if depends_on_input(partial(varied, k, n), np.ones(f.shape))), 0)
            for k, f in enumerate(self.fields)
        ]

    def check_linear_in_test(self, points: np.ndarray) -> None:
        """Differentiation would silently drop a term without v, or with v twice. Look for one at `points`."""

        def untested(x: jax.Array) -> jax.Array:
            return self([np.linspace(1, 2, self.size)] * 3, jnp.zeros(self.size), self._at(x))

        def slope(test: jax.Array) -> jax.Array:
            return jax.grad(self, argnums=1)(self._ones(), test, self._at())

        stray = np.asarray(jax.jit(partial(pointwise, untested))(points))
        if np.nan_to_num(stray).any() or depends_on_input(slope, np.ones(self.size)):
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
        states = np.exp(1j * np.arange(3 * self.size // 2)).reshape(3, -1)

        def misses(x: jax.Array) -> jax.Array:
            def change(zs: Any) -> jax.Array:
                return joined(jax.jvp(lambda zs: self.flux(list(zs), self._at(x)), (0 * zs,), (zs,))[1])

            plain, turned = jax.vmap(change)(np.stack([states, 1j * states]).view(float))
            return abs(turned - 1j * plain).max() > 1e-10 * abs(plain).max()

        if np.any(np.asarray(jax.jit(partial(pointwise, misses))(points))):
            raise InputError(
                f"{self.label} conjugates the complex field, or takes a part of it. jnp.vdot conjugates its "
                "first argument, so put the test function there: `jnp.vdot(v.grad, u.grad)`."
            )

    @cached_property
    def _frozen(self) -> Callable[..., jax.Array]:
        def value(zs: Sequence[Any], test: Any, at: At) -> jax.Array:
            return self._evaluate(self.jets(*zs), self.jets(test), at)

        return frozen(value, self._ones(), self._ones()[0], self._at())

    def _evaluate(self, jets: Sequence[Jet], tests: Sequence[Jet], at: At) -> jax.Array:
        u, v = (tuple(jets), tuple(tests)) if self.several else (jets[0], tests[0])
        value = self.function(u, v, at)
        if value is None or jnp.size(value := jnp.asarray(value)) != 1:
            got = "None" if value is None else f"{value.dtype} of shape {value.shape}"
            raise InputError(
                f"{self.label} must return one number for one point, but it returned {got}. Contract "
                "vectors with `@` and matrices with `jnp.vdot`."
            )
        if jnp.iscomplexobj(value):
            raise Lacking("complex", f"{self.label} is complex. {STAYS_REAL}")
        return value.reshape(())

    def _ones(self) -> list[np.ndarray]:
        return [np.ones(self.size)] * 3

    def _at(self, x: Any = None, t: Any = 0.37) -> At:
        ones = jnp.ones(self.dim)
        normal, args = ones if self.on_facets else None, jax.tree.map(jnp.asarray, self.example)
        metric = jnp.eye(self.dim) if "metric" in self.reads else None
        return At(ones if x is None else x, jnp.asarray(t), normal, ones[0], args, metric)

    def jets(self, *zs: Any) -> list[Jet]:
        """Each field's, from z and from those of any time derivatives."""
        jets, start = [], 0
        for f in self.fields:
            stop = start + self.width * f.size
            own, *rates = (jnp.asarray(z)[start:stop].reshape(self.width, *f.shape) for z in zs)
            grad, second = jnp.moveaxis(own[1 : 1 + self.dim], 0, -1), None
            if "hess" in self.reads:
                second = jnp.moveaxis(own[1 + self.dim :], 0, -1).reshape(*grad.shape, self.dim)
            jets.append(Jet(own[0], grad, tuple(rate[0] for rate in rates), second))
            start = stop
        return jets
