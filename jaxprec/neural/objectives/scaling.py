"""The model that a fit starts from: its network, and the scale of each field."""

from dataclasses import replace

import jax
import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.equations import ForwardSubstitution, Jacobians
from jaxprec.errors import InputError
from jaxprec.functions import Interpolated
from jaxprec.linalg import Preconditioning
from jaxprec.neural.nets import MLP, LocalMLPs, LocalModel, Model, Scaling
from jaxprec.system import DofMap

OUTGROWN = 4  # a field that has grown or moved by this many times its spread is scaled again,
SHRUNK = 1.5  # and so is a steady one that has shrunk by this many
RECENTRINGS = 30  # the most that finding a field's offset takes, as each leaves P's error of it


def scaled_model(
    problem: Problem, iterate: Iterate, choice: Preconditioning, subdomains: int | None = None
) -> Model:
    """The iterate's network, scaled again if the equations are new to it, or else a new network.

    New `LocalMLPs` that name no number get at most `subdomains` boxes, by default 4 along each axis.
    """
    equations, model, levels = problem.equations, iterate.field, len(iterate.values)
    if not isinstance(model, Model | None):
        before = "Direct()" if isinstance(model, Interpolated) else f"a function of kind {model.kind!r}"
        raise InputError(f"A network cannot follow {before}: it learns from the residual alone.")
    if model is not None and np.isfinite(iterate.loss):
        return model
    dofs, (needed, change) = equations.dofs, needed_scaling(problem, iterate, choice)
    if model is None:
        return new_model(problem, dofs.points, dofs.components, needed, subdomains).repeated(levels)
    model, old = model if model.levels == levels else model.repeated(levels), jax.device_get(model.outputs)
    reach = np.sqrt(dofs.by_field(needed.factor**2 + (needed.offset - old.offset) ** 2))[
        dofs.field_of_component
    ]
    factor = np.where(reach > OUTGROWN * old.factor, reach, old.factor)
    # A field that hardly changes keeps its scale, or one that is zero would be scaled to ever finer noise.
    shrunk = equations.is_steady & (factor > SHRUNK * needed.factor) & (change > 0.1 * old.factor)
    factor = np.where(shrunk, needed.factor, factor)
    if (factor == old.factor).all():
        return model
    afresh = shrunk & (np.maximum(reach, old.factor) > OUTGROWN * needed.factor)  # it keeps its shape alone
    model = model.rescaled(np.where(afresh, old.factor, factor))
    return replace(model, outputs=Scaling(np.where(afresh, needed.offset, old.offset), factor))


def new_model(
    problem: Problem,
    points: np.ndarray,
    components: np.ndarray,
    outputs: Scaling,
    subdomains: int | None = None,
) -> Model:
    """The user's network or a default one, for unknowns at these `points`, with this scale of its outputs."""
    net, context = problem.net, problem.context
    inputs, dim, count = Scaling.onto(points), points.shape[1], len(outputs.offset)
    if problem.ansatz:  # whose values are divided by the scale
        outputs = Scaling(outputs.offset, outputs.divisor)
    if isinstance(net, LocalMLPs):
        net = net.laid_out(inputs.undo(points), components, subdomains or 4**dim, context.seed)
        return LocalModel.around(net, inputs, outputs, problem.ansatz).in_precision(context.dtype)
    if net is None and len(problem.equations.history):  # a march's heads need many features
        net = MLP(dim, count, width=48, depth=3, frequency=3.0, seed=context.seed)
    elif net is None:
        net = MLP(dim, count, seed=context.seed)
    model = replace(Model.of(net, inputs, outputs, context.dtype), ansatz=problem.ansatz)
    return model if context.defaults > 3 else model.with_one_head()


def through_time(dofs: DofMap, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unknowns at each of some times: their points, with time last, and their components."""
    points = np.c_[np.tile(dofs.points, (len(times), 1)), times.repeat(len(dofs))]
    return points, np.tile(dofs.components, len(times))


def needed_scaling(problem: Problem, iterate: Iterate, choice: Preconditioning) -> tuple[Scaling, np.ndarray]:
    """Each component's mean and its field's spread, read off u − P⁻¹F(u), and the field's change to it.

    A weak P gets the size of the solution wrong by decades, so a few Krylov steps correct it. P's error in
    a large offset would pass for spread, so the offset is taken out and the rest is found again. The spread
    is kept well above rounding noise, which is all there is in a field that is constant.
    """
    equations, dofs = problem.equations, problem.equations.dofs
    trusted = len(iterate.values) if equations.is_linear else 1  # a linear part alone may grow without bound
    values, residuals = iterate.values[:trusted], equations.residuals(iterate.values)[:trusted]
    linear = equations.linear_part
    linear = replace(linear, history=0 * linear.history, jacobians=linear.jacobians[:trusted], rhs=-residuals)
    plain = ForwardSubstitution(linear, problem.factors.solver(choice))

    def solve(row: Jacobians, b: np.ndarray) -> np.ndarray:
        error = problem.factors.preconditioner(choice, row).error
        return (plain if error is not None and error <= 0.3 else plain.iterated(1e-3, rough=True)).solve(
            row, b
        )

    shift, noise = np.zeros_like(values), None
    for _ in range(RECENTRINGS):
        rest = -ForwardSubstitution(linear, solve)(residuals)
        guess = values + shift + rest
        noise = dofs.rms(1e4 * plain.noise(guess)) if noise is None else noise
        spreads = np.hypot(dofs.spreads(guess), noise)
        if not (offsets := dofs.offsets(rest, spreads)).any():
            break
        residuals = linear.residuals(shift := shift + offsets)
    own = dofs.field_of_component
    return Scaling(dofs.means(guess), spreads[own]), dofs.rms(guess - values)[own]
