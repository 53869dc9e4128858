"""The user's `goal=`, and its gradient in a solution's nodal values."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.functions import Differentiable, Raised
from jaxprec.kernels import FAST_COMPILATION
from jaxprec.solution import Report, Solution
from jaxprec.solution.complex_valued import presented
from jaxprec.system import System
from jaxprec.typing import PyTree


@dataclass(frozen=True, eq=False)
class DifferentiatedGoal:
    """The user's `function` of a Solution of the `system`, as the `Goal` that the rounds call."""

    function: Callable[[Solution], PyTree]
    system: System

    def __call__(self, solution: Raised, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        system = self.system
        assert system.interpolant is not None
        transfer = solution.final.transfer(system.interpolant).tocoo()

        def goal(values: jax.Array) -> jax.Array:
            function = Differentiable(values[None], solution.interpolant, extra=solution.extra)
            products = transfer.data * values[transfer.col]
            nodal: PyTree = jax.ops.segment_sum(products, transfer.row, system.size)
            report = Report.direct(system.size)
            traced = Solution(report, None, function, system.dofs, system.interpolant, system.args, {}, nodal)
            return _as_number(self.function(presented(traced)))

        try:
            compiled = jax.jit(jax.value_and_grad(goal), compiler_options=FAST_COMPILATION)
            value, gradient = jax.device_get(compiled(solution.values[0]))
        except jax.errors.JAXTypeError as error:
            raise InputError(
                "goal= is differentiated by JAX, so it must use jax.numpy, and not float() or NumPy."
            ) from error
        except InputError as error:
            raise InputError(f"goal= failed: {error}") from error
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise InputError(f"goal= is {value}, and it or its gradient is not finite.")
        return np.array([value, compiled(other)[0]]), gradient


def _as_number(result: PyTree) -> jax.Array:
    value = None if result is None else jnp.asarray(result)
    if value is None or value.size != 1 or jnp.iscomplexobj(value):
        got = "None" if value is None else f"{value.dtype} of shape {value.shape}"
        raise InputError(f"it must return one real number, not {got}.")
    return value.reshape(()).astype(float)
