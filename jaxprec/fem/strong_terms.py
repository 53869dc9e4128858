"""The terms of the weak form that stands for an equation in its strong form.

The residual is tested inside each cell. Second derivatives of continuous elements also have a part that sits
on the facets, the jump of the gradient, and the equation's own derivative in them says what that part adds.
For −∇·(k∇u) this gives the usual weak form again. A flux condition adds the same term for the amount by
which the normal derivative misses it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.field import Field
from jaxprec.fem.integrand import Jet
from jaxprec.frozen import Frozen
from jaxprec.mesh import Where
from jaxprec.system import At
from jaxprec.system.missing import STAYS_REAL, MissingFeature

StrongForm = Callable[[Any, At], Any]


@dataclass(frozen=True)
class Equation:
    """A user's equation or boundary condition, as a function of the tuple of all the fields' jets.

    Attributes:
        is_single: whether `function` takes one jet and returns one residual, and not tuples.
        label: what messages call it.
        is_condition: whether it is a boundary condition, which need not be stated for every component.
    """

    function: StrongForm
    fields: Sequence[Field]
    is_single: bool
    label: str
    is_condition: bool

    def __call__(self, u: Sequence[Jet], at: At) -> jax.Array:
        """The residuals of all the components, with zeros for those that are not stated."""
        return self.evaluated(u, at)[0]

    def evaluated(self, u: Sequence[Jet], at: At) -> tuple[jax.Array, np.ndarray]:
        """The residuals of all the components, and whether each is stated."""
        if not callable(self.function):
            raise InputError(
                f"{self.label} must be one function (u, at), not {self.function!r}. Two conditions on a side "
                "belong to an equation of fourth order, which a mesh takes as two of second order."
            )
        results = [self.function(u[0], at)] if self.is_single else self.function(tuple(u), at)
        if not isinstance(results, tuple | list) or len(results) != len(u):
            raise InputError(f"{self.label} must return a tuple of {len(u)} residuals, one for each field.")
        residuals, is_stated = zip(*map(self._checked, self.fields, results), strict=True)
        if any(map(jnp.iscomplexobj, residuals)) and not jnp.iscomplexobj(u[0].val):
            raise MissingFeature("complex", f"{self.label} is complex. {STAYS_REAL}")
        return jnp.concatenate(residuals), np.concatenate(is_stated)

    def cell_term(self, u: Sequence[Jet], v: Sequence[Jet], at: At) -> jax.Array:
        """The integrand inside a cell: the residual times the test function."""
        return self(u, at) @ _values(v)

    def facet_term(self, u: Any, v: Any, at: At) -> jax.Array:
        """The integrand between two cells: the jump of the normal flux times the test function.

        Each side has its own coefficients, so where those jump it is the flux that stays continuous.
        """
        means = [jax.tree.map(lambda a, b: (a + b) / 2, traces.plus, traces.minus) for traces in u]
        leaving = self.normal_flux(means, at.plus, [traces.plus.grad for traces in u])
        entering = self.normal_flux(means, at.minus, [traces.minus.grad for traces in u])
        return (entering - leaving) @ _values([traces.plus for traces in v])

    def normal_flux(self, u: Sequence[Jet], at: At, gradients: Sequence[jax.Array]) -> jax.Array:
        """The residuals' derivative in the Hessians, along the `gradients` times the normal.

        For −k Δu and the gradient g it is −k g · n.
        """

        def residuals(hessians: list[jax.Array]) -> jax.Array:
            return self([replace(jet, second=hess) for jet, hess in zip(u, hessians, strict=True)], at)

        hessians = [jet.hess for jet in u]
        products = [gradient[..., None] * at.normal for gradient in gradients]
        symmetric = [(product + product.mT) / 2 for product in products]
        return jax.jvp(residuals, (hessians,), (symmetric,))[1]

    def _checked(self, field: Field, result: Any) -> tuple[jax.Array, np.ndarray]:
        """One field's checked, flat residual, and which of its components are stated."""
        result, is_stated = field.zero_filled(result)
        if not (is_stated.all() or self.is_condition):
            raise InputError(f"{self.label} returned None for field {field.name!r}, which needs a residual.")
        array = jnp.zeros(field.shape) if result is None else jnp.asarray(result)
        if array.shape != field.shape and not array.size == field.size == 1:
            raise InputError(
                f"{self.label} must return a residual of shape {field.shape} for field {field.name!r}, but "
                f"it returned one of shape {array.shape}."
            )
        return 1.0 * array.ravel(), is_stated


def boundary_term(
    equation: Equation,
    condition: Equation,
    where: Where,
    stated_on: dict[Where, np.ndarray],
    u: Sequence[Jet],
    v: Sequence[Jet],
    at: At,
) -> jax.Array:
    """The integrand of a flux condition. Tracing it notes in `stated_on[where]` which components it is for.

    One Newton step on the condition gives the excess of the normal derivatives, whose flux is tested.
    """
    residuals, is_stated = condition.evaluated(u, at)
    stated_on[where] = is_stated
    stated = np.flatnonzero(is_stated)
    field_ends = np.cumsum([jet.val.size for jet in u])[:-1]
    direction = at.normal / (at.normal @ at.normal)  # in space and time, the normal is not of unit length

    def gradients(normal_derivatives: jax.Array) -> list[jax.Array]:
        """Each field's gradient along the normal, from the stated components' normal derivatives."""
        padded = jnp.zeros(len(residuals), normal_derivatives.dtype).at[stated].set(normal_derivatives)
        by_field = zip(jnp.split(padded, field_ends), u, strict=True)
        return [part.reshape(jet.val.shape)[..., None] * direction for part, jet in by_field]

    def perturbed_condition(normal_derivatives: jax.Array) -> jax.Array:
        changes = gradients(normal_derivatives)
        jets = [replace(jet, grad=jet.grad + change) for jet, change in zip(u, changes, strict=True)]
        return condition(jets, at)[stated]

    zeros = jnp.zeros(len(stated), u[0].val.dtype)
    if not Frozen(perturbed_condition, zeros).reads[0]:
        raise InputError(
            f"{condition.label} does not involve the normal derivative. Give a value as dirichlet=."
        )
    jacobian = jax.jacfwd(perturbed_condition, holomorphic=jnp.iscomplexobj(zeros))(zeros)
    if len(stated) == 1:
        excess = residuals[stated] / jacobian[0]
    else:
        excess = jnp.linalg.solve(jacobian, residuals[stated])
    return -equation.normal_flux(u, at, gradients(excess)) @ _values(v)


def _values(jets: Sequence[Jet]) -> jax.Array:
    return jnp.concatenate([jet.val.ravel() for jet in jets])
