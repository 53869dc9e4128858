"""Refusing a weak form that is not linear in the test function, or in a complex field."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxprec.errors import InputError
from jaxprec.fem.form import Form
from jaxprec.fem.integrand import Integrand
from jaxprec.frozen import Frozen
from jaxprec.kernels import POINTS, is_tracing, over_rows
from jaxprec.powers import LINEAR


def check_linear_in_test(form: Form, points: np.ndarray) -> None:
    """Look at `points` for a term without v, or with v twice, which differentiation would silently drop."""
    if form.frozen.powers_of(1) == LINEAR and not is_tracing():
        return
    remainder = over_rows(Partial(_at_zero_test, form.frozen), [points], POINTS)
    if isinstance(remainder, jax.core.Tracer):
        raise InputError("A System cannot be built under jit, grad or vmap. Use `assemble` for that.")
    if np.nan_to_num(remainder).any() or not form.integrand.is_linear_in_test():
        raise InputError(
            f"{form.label} is not linear in the test function. Each term needs v.val or v.grad as a "
            "factor exactly once: a source f enters as `- f * v.val`."
        )


def check_linear_in_complex(form: Form, points: np.ndarray) -> None:
    """For a form of alternating real and imaginary parts: at `points`, i u must give i times as much."""
    if not form.is_linear():
        raise InputError(
            f"{form.label} is nonlinear in a complex problem, where only linear forms are supported. "
            "State the real and the imaginary part as two real fields."
        )
    if over_rows(Partial(_conjugates, form.integrand), [points], POINTS).any():
        raise InputError(
            f"{form.label} conjugates the complex field, or takes a part of it. jnp.vdot conjugates its "
            "first argument, so put the test function there: `jnp.vdot(v.grad, u.grad)`."
        )


def _at_zero_test(function: Frozen, x: jax.Array) -> jax.Array:
    """The form's value at a random state, for a test function of zero."""
    jets, tests, at = function.example
    random = np.random.default_rng(0)
    jets = jax.tree.map(lambda ones: random.uniform(1, 2, ones.shape), jets)
    return function(jets, jax.tree.map(np.zeros_like, tests), replace(at, x=x, t=np.float64(0.37)))


def _conjugates(integrand: Integrand, x: jax.Array) -> jax.Array:
    """Whether the flux of i u differs from i times that of u, for a random u."""
    random = np.random.default_rng(0)
    states = [[random.uniform(-1, 1, z.shape).view(complex) for z in integrand.zeros] for _ in range(3)]
    at = replace(integrand.at, x=x)

    def flux_of(factor: complex) -> jax.Array:
        direction = jax.tree.map(lambda z: (factor * z).view(float), states)
        _, flux = jax.jvp(lambda z: integrand.flux(z, at), ([integrand.zeros] * 3,), (direction,))
        parts = jnp.hstack(flux)
        return parts[:, ::2] + 1j * parts[:, 1::2]

    flux = flux_of(1)
    return abs(flux_of(1j) - 1j * flux).max() > 1e-10 * abs(flux).max()
