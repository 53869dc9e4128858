"""The ordinary PINN for a residual that the user writes, with the measures of the conditioning study."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.tree_util import Partial

from jaxprec.errors import InputError
from jaxprec.neural.collocation.term import Function, Points, Term, function_of
from jaxprec.neural.nets import Model, Scaling
from jaxprec.neural.optimisers import initial_state, take_steps
from jaxprec.system.at import Values
from jaxprec.typing import Numbers

ADAM = optax.adam(1e-3, b1=0.99, b2=0.99)  # appendix C.1
CHUNK = 100  # steps between two calls of the callback


@dataclass(frozen=True, eq=False)
class PINN:
    """A scalar PDE for the baseline of the paper's appendix C. It needs no mesh and has no preconditioner.

    Its methods take an NNX module from one point, scaled to [-1, 1], to (1,). Products are in full
    precision, also on a GPU, where JAX's default would round them to TF32.

    Attributes:
        residual: `(u, x)` to the PDE's residual at the point x, where u is a function for `jax.grad`.
        points: (n, d), where it is enforced.
        ansatz: `(x, y)` to u(x), given the network's output y, such that the boundary conditions hold.
        boundary: points (m, d) and u's values (m,) there, whose mean squared residual is added to the loss.

    Example:
        >>> decay = PINN(
        ...     lambda u, x: jax.grad(u)(x)[0] + u(x),
        ...     np.linspace(0, 1, 8)[:, None],
        ...     ansatz=lambda x, y: 1 + x[0] * y,
        ... )
        >>> u = decay.train(jp.MLP(1, 1, width=4, depth=1), 100)
        >>> u(np.zeros((1, 1))).tolist()
        [1.0]
    """

    residual: Callable[[Function, jax.Array], jax.Array]
    points: Numbers
    _: KW_ONLY
    ansatz: Callable[[jax.Array, jax.Array], jax.Array] = lambda x, y: y
    boundary: tuple[Numbers, Numbers] | None = None

    def __post_init__(self) -> None:
        if np.ndim(self.points) != 2 or not np.isfinite(self.points).all():
            raise InputError(
                f"The points must be finite and of shape (n, d); theirs is {np.shape(self.points)}."
            )

    @jax.default_matmul_precision("highest")
    def train(
        self,
        net: nnx.Module,
        steps: int,
        optimizer: optax.GradientTransformation = ADAM,
        callback: Callable[[int, Callable[[Numbers], jax.Array]], object] | None = None,
    ) -> Callable[[Numbers], jax.Array]:
        """Minimise the mean squared residual.

        Args:
            net: the network with its starting weights. It is not changed.
            steps: the number of optimiser steps.
            optimizer: by default Adam, with the paper's settings.
            callback: `callback(step, u)` is called every 100 steps.

        Returns:
            The trained u, from points (n, d) to (n,).
        """

        def loss(u: Function) -> jax.Array:
            return jnp.asarray(sum(jnp.mean(term.residuals(u, {}) ** 2) for term in self._terms))

        @jax.jit
        @jax.default_matmul_precision("highest")
        def values(model: Model, points: jax.Array) -> jax.Array:
            return jax.vmap(function_of(model, model.params))(points)[:, 0]

        for step, model in self._descend(loss, self._model(net), steps, optimizer):
            u = partial(values, model)
            if callback:
                callback(step, u)
        return u

    @jax.default_matmul_precision("highest")
    def inverse_norm(
        self, net: nnx.Module, steps: int = 5000, optimizer: optax.GradientTransformation = ADAM
    ) -> float:
        """‖F⁻¹‖ of a linear PDE, from below: the largest ‖δu‖ / ‖F δu‖ that the network finds (Eq. 103).

        The `ansatz` must enforce the boundary conditions. The arguments are those of `train`.

        Returns:
            The norm. Times ‖f‖ / ‖u‖ it is the condition number.
        """
        if self.boundary is not None:
            raise InputError("inverse_norm needs an ansatz for the boundary conditions, not a penalty.")

        def lifting(x: jax.Array) -> jax.Array:
            """The ansatz around a network that is zero, from which δu is measured."""
            return jnp.reshape(self.ansatz(x, jnp.zeros(())), 1)

        def log_gain(u: Function) -> jax.Array:
            """log(‖F δu‖ / ‖δu‖)."""
            change = jax.vmap(lambda x: u(x) - lifting(x))(jnp.asarray(self.points))
            image = self._terms[0].residuals(u, {}) - self._terms[0].residuals(lifting, {})
            return jnp.log(jnp.linalg.norm(image) / jnp.linalg.norm(change))

        measure = jax.jit(lambda model: log_gain(function_of(model, model.params)))
        models = self._descend(log_gain, self._model(net), steps, optimizer)
        return float(np.exp(-np.nanmin([measure(model) for _, model in models])))

    @jax.default_matmul_precision("highest")
    def convergence_rate(self, net: nnx.Module) -> float:
        """The mean eigenvalue of the tangent kernel at the network's present weights (Eq. 65)."""
        traces = jax.jit(self._terms[0].kernel_trace)(self._model(net), {})
        return float(traces[0]) / len(self.points)

    @property
    def _terms(self) -> list[Term]:
        """The loss's terms: the equation, and then any boundary values. They take u as a function to (1,)."""

        def equation(u: Function, args: Values, point: Points) -> jax.Array:
            return jnp.reshape(self.residual(lambda x: u(x)[0], point.x), -1)

        def dirichlet(u: Function, args: Values, point: Points) -> jax.Array:
            return u(point.x) - point.data

        terms = [Term("equation", equation, Points(jnp.asarray(self.points), np.ones((len(self.points), 1))))]
        if self.boundary is not None:
            x, values = map(jnp.asarray, self.boundary)
            terms.append(Term("dirichlet", dirichlet, Points(x, np.ones((len(x), 1)), values.ravel())))
        return terms

    def _model(self, net: nnx.Module) -> Model:
        unscaled = Scaling(np.zeros(1), np.ones(1))
        model = Model.of(net, Scaling.onto(np.asarray(self.points)), unscaled, jnp.result_type(float))
        return replace(model, ansatz=lambda x, y: jnp.reshape(self.ansatz(x, y[0]), 1))

    def _descend(
        self,
        loss: Callable[[Function], jax.Array],
        model: Model,
        steps: int,
        optimizer: optax.GradientTransformation,
    ) -> Iterator[tuple[int, Model]]:
        """The steps taken and the model, at the start and after each chunk."""
        objective = Partial(lambda params: loss(function_of(model, params)))
        params = model.params
        memory = initial_state(optimizer, params)
        yield 0, model
        for done in range(0, steps, CHUNK):
            count = min(CHUNK, steps - done)
            params, memory = take_steps(optimizer, objective, (params, memory), count)
            yield done + count, replace(model, params=params)
