"""`preconditioned_loss`: the paper's loss, for the user's own training loop."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec import linalg
from jaxprec.core import Clock
from jaxprec.core.factors import Factors
from jaxprec.equations import Assembler, ForwardSubstitution, LinearEquations, Scheme, Step, first_history
from jaxprec.errors import InputError
from jaxprec.implicit.equations import StepEquations, tabulated
from jaxprec.implicit.function import checked_scheme
from jaxprec.implicit.host import Host
from jaxprec.implicit.products import linear_residuals, remainders_of
from jaxprec.implicit.traced_system import SystemArrays, TracedSystem
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.arrays import placed
from jaxprec.mesh.extrude import as_times
from jaxprec.methods import March
from jaxprec.neural.objectives.blocks import Block, Blocks, on_device
from jaxprec.system import Args, System
from jaxprec.system.at import Values
from jaxprec.system.complex_valued import ComplexSystem

NAME = "jp.preconditioned_loss"


def preconditioned_loss(
    system: System,
    preconditioner: Preconditioning = linalg.ilu,
    *,
    times: ArrayLike | None = None,
    scheme: str | Scheme | None = None,
) -> Callable[..., jax.Array]:
    """The mean square of P⁻¹F(values, args), as a pure function for jit, vmap and grad.

    The loss is near the mean square distance from the discrete solution, for args near those that P was made
    at. So give the system typical ones. A batch under `vmap` shares P, through one many-column solve.

    A linear system at its own args costs one sparse product and one solve, or in a march a few products and
    one solve for each step. With other args, or if the system is nonlinear, each call assembles the residual.

    Args:
        system: from `fem.system`, `fdm.system` or `System.from_matrix`. P is made of its `matrix`, or in a
            march of each step's.
        preconditioner: as for `Train`. In a march, P⁻¹ is forward substitution through the steps, with this
            preconditioner for the blocks on the diagonal. None gives the plain residual.
        times: of the steps, if the system depends on time. The initial values hold at the first.
        scheme: a multistep scheme, as for `March`.

    Returns:
        `loss(values, args=None)`, in the caller's precision. `values` are at `system.points`. Their shape is
        (N,), or in a march (len(times) - 1, N), for the levels after the initial one. `args` replaces some of
        the system's, as for `differentiable`.

    Example:
        >>> loss = jp.preconditioned_loss(system)
        >>> mean = jax.vmap(lambda k: loss(model(k), {"k": k}))(batch).mean()
    """
    if not isinstance(system, System):
        raise InputError(f"{NAME} takes a System, not {type(system).__name__}.")
    if isinstance(system, ComplexSystem):
        raise InputError(
            f"{NAME} takes a real system. Give it system.parts, in which real and imaginary parts alternate."
        )
    if times is not None:
        march = March(as_times(times), scheme=scheme)
        checked_scheme(system, march, NAME)
        return Loss(system, preconditioner, march)
    if system.is_time_dependent:
        raise InputError(f"The system is not steady. Give the times too: {NAME}(system, times=times).")
    if scheme is not None:
        raise InputError("scheme= is for a march, and needs times=.")
    return Loss(system, preconditioner, None)


class Loss:
    """The function that `preconditioned_loss` returns. It takes a steady system as a march of one step."""

    def __init__(self, system: System, preconditioner: Preconditioning, march: March | None) -> None:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            slab = Assembler(system).steady() if march is None else march.whole(system)
            linear = slab.linear_part
            self._blocks = _factored(linear, preconditioner)
        self._system = system
        self._is_preconditioned = preconditioner is not None
        self._shape = (system.size,) if march is None else linear.rhs.shape
        self._by_precision: dict[np.dtype, tuple[Blocks, Blocks | None]] = {}
        self._assembly = None
        if system.discretisation is not None:
            self._assembly = _Assembly(system, linear, 0.0 if march is None else march.times[0])
        self._by_products = jax.jit(self._loss_by_products)
        self._by_assembly = jax.jit(self._loss_by_assembly)

    def __call__(self, values: ArrayLike, args: Args | None = None) -> jax.Array:
        values = jnp.asarray(values, float)
        self._check_shape(values.shape)
        blocks, remainders = self._on_device(values.dtype)
        changes = self._checked_args(args)
        if self._system.is_linear and not changes:
            return self._by_products(blocks, remainders, values)
        assert self._assembly is not None
        with self._assembly.host.raising():
            return self._by_assembly(blocks, self._assembly.traced.arrays, changes, values)

    def __repr__(self) -> str:
        return f"preconditioned_loss({self._system})"

    def _on_device(self, dtype: np.dtype) -> tuple[Blocks, Blocks | None]:
        """The blocks in the caller's precision, and for products in float32 what that has rounded away."""
        if dtype not in self._by_precision:
            is_rounded = self._system.is_linear and dtype != np.float64
            remainders = remainders_of(self._blocks) if is_rounded else None
            self._by_precision[dtype] = placed((self._blocks, remainders))
        return self._by_precision[dtype]

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape == self._shape:
            return
        rows = " A march takes a row for each time after the first." if self._system.is_time_dependent else ""
        raise InputError(f"Expected values of shape {self._shape}, not {shape}.{rows} Map a batch with vmap.")

    def _checked_args(self, args: Args | None) -> Values:
        if args is None:
            return {}
        if self._assembly is not None:
            return self._assembly.traced.checked_args(args)
        if isinstance(args, dict) and not args:
            return {}
        raise InputError("The system is a bare matrix, which has no args to vary. Call loss(values).")

    def _loss_by_products(self, blocks: Blocks, remainders: Blocks | None, values: jax.Array) -> jax.Array:
        return self._mean_square(blocks, linear_residuals(blocks, remainders, jnp.atleast_2d(values)))

    def _loss_by_assembly(
        self, blocks: Blocks, arrays: SystemArrays, changes: Values, values: jax.Array
    ) -> jax.Array:
        assert self._assembly is not None
        return self._mean_square(blocks, self._assembly.residuals(arrays, changes, values))

    def _mean_square(self, blocks: Blocks, residuals: jax.Array) -> jax.Array:
        errors = blocks.substitute(residuals) if self._is_preconditioned else residuals
        return jnp.mean(errors**2)


class _Assembly:
    """The residuals of a slab's steps, assembled from the form at any args."""

    def __init__(self, system: System, slab: LinearEquations, start_time: float) -> None:
        self.traced = TracedSystem(system, NAME)
        self.host = Host(system)
        self._steps = tabulated(slab.steps)
        self._depth = len(slab.history)
        self._start_time = start_time

    def residuals(self, arrays: SystemArrays, changes: Values, values: jax.Array) -> jax.Array:
        """F for each of the n steps, (n, N). The initial values follow the args too."""
        system = self.traced.system
        discretisation, args, points = self.traced.at(arrays, changes, self.host)
        equations = StepEquations(discretisation, args, self.host, system.is_linear)
        if not system.is_time_dependent:
            return equations.residual(Step.steady(), [values])[None]
        start = system.evolution.start(system.dofs, self._start_time, args, points)
        history = first_history(jnp.asarray(start), self._depth)
        levels = jnp.concatenate([history, values])
        levels_of_steps = [levels[k : k + len(values)] for k in range(self._depth + 1)]
        return jax.vmap(equations.residual)(placed(self._steps), levels_of_steps)


def _factored(linear: LinearEquations, choice: Preconditioning) -> Blocks:
    """The equations, with one preconditioner for each run of consecutive steps that share their matrices."""
    factors = Factors(Clock({}), linear.dofs)
    weights = np.ones(linear.system.size)
    blocks = []
    start = 0
    for row, run in groupby(linear.jacobians):
        stop = start + len(list(run))
        P, _ = factors.tuned(choice, row, weights, len(linear.steps))
        blocks.append(Block(start, stop, on_device(row), P))
        start = stop
    if choice is not None and len(linear.steps) > 1:
        _check_stable(ForwardSubstitution(linear, factors.solver(choice)))
    return Blocks(blocks, linear.history, linear.rhs, linearise=None, steps=None)


def _check_stable(inverse: ForwardSubstitution, most_growth: float = 1e3) -> None:
    """Refuse a P whose own error grows from step to step, and would swamp the loss.

    An exact P would give back the random errors that it is tried on, which are of one size in every step.
    """
    linear = inverse.equations
    errors = np.random.default_rng(0).standard_normal(linear.rhs.shape)
    residuals = linear.residuals(errors) - linear.residuals(np.zeros_like(errors))
    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(inverse(residuals), axis=1)
        growth = sizes.max() / sizes[0]
    if not growth < most_growth:
        raise InputError(
            f"The preconditioner is too weak for this march: its error grows by a factor of {growth:.0e} "
            "through the steps. Give a more accurate one, such as jp.ilu, or None for the plain residual."
        )
