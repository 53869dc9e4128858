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

OUTGROWN = 4  # a field that has grown or moved by this many times its scale is scaled again
SHRUNK = 1.5  # a steady field that has shrunk by this factor is scaled again
RECENTRINGS = 30  # the most solves to find a field's offset, as each leaves a fraction of it by P's error


def scaled_model(
    problem: Problem, iterate: Iterate, choice: Preconditioning, subdomains: int | None = None
) -> Model:
    """The iterate's network, scaled again if the equations are new to it, or else a new network.

    New `LocalMLPs` that name no number get at most `subdomains` boxes, by default 4 along each axis.
    """
    equations = problem.equations
    model = iterate.field
    levels = len(iterate.values)
    if not isinstance(model, Model | None):
        before = "Direct()" if isinstance(model, Interpolated) else f"a function of kind {model.kind!r}"
        raise InputError(f"A network cannot follow {before}: it learns from the residual alone.")
    if model is not None and np.isfinite(iterate.loss):
        return model
    dofs = equations.dofs
    needed, change = needed_scaling(problem, iterate, choice)
    if model is None:
        return new_model(problem, dofs.points, dofs.components, needed, subdomains).repeated(levels)
    if model.levels != levels:
        model = model.repeated(levels)
    return _rescaled(model, dofs, needed, change, equations.is_steady)


def _rescaled(model: Model, dofs: DofMap, needed: Scaling, change: np.ndarray, is_steady: bool) -> Model:
    """The model with a new scale for each field that has outgrown its old one, or has shrunk below it.

    `needed` and `change` are the results of `needed_scaling`.
    """
    old = jax.device_get(model.outputs)
    mean_squares = dofs.by_field(needed.factor**2 + (needed.offset - old.offset) ** 2)
    size = np.sqrt(mean_squares)[dofs.field_of_component]  # of the new solution, about the old offset
    factor = np.where(size > OUTGROWN * old.factor, size, old.factor)
    # A field that hardly changes keeps its scale, or one that is zero would be scaled to ever finer noise.
    has_shrunk = is_steady & (factor > SHRUNK * needed.factor) & (change > 0.1 * old.factor)
    factor = np.where(has_shrunk, needed.factor, factor)
    if (factor == old.factor).all():
        return model
    # A field that has shrunk by far keeps only its shape: its weights stay, under a new offset and factor.
    is_reset = has_shrunk & (np.maximum(size, old.factor) > OUTGROWN * needed.factor)
    model = model.rescaled(np.where(is_reset, old.factor, factor))
    return replace(model, outputs=Scaling(np.where(is_reset, needed.offset, old.offset), factor))


def new_model(
    problem: Problem,
    points: np.ndarray,
    components: np.ndarray,
    outputs: Scaling,
    subdomains: int | None = None,
) -> Model:
    """The user's network or a default one, for unknowns at these `points`, with this scale of its outputs."""
    net, context = problem.net, problem.context
    inputs = Scaling.onto(points)
    dim = points.shape[1]
    count = len(outputs.offset)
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
    """The scale of the solution, read off the guess u − P⁻¹F(u).

    A weak P gets the size of the solution wrong by decades, so a few Krylov steps correct it. P's error in
    a large offset would pass for spread, so the offset is taken out and the rest is found again. The spread
    is kept well above rounding noise, which is all there is in a field that is constant.

    Returns:
        The scaling by each component's mean and its field's spread, and for each component the root mean
        square of its field's change from u to the guess.
    """
    equations = problem.equations
    dofs = equations.dofs
    trusted = len(iterate.values) if equations.is_linear else 1  # a linear part alone may grow without bound
    values = iterate.values[:trusted]
    residuals = equations.residuals(iterate.values)[:trusted]
    linear = equations.linear_part
    linear = replace(linear, history=0 * linear.history, jacobians=linear.jacobians[:trusted], rhs=-residuals)
    plain = ForwardSubstitution(linear, problem.factors.solver(choice))
    iterated = plain.iterated(1e-3, rough=True)

    def solve(row: Jacobians, b: np.ndarray) -> np.ndarray:
        error = problem.factors.preconditioner(choice, row).error
        is_tight = error is not None and error <= 0.3
        return plain.solve(row, b) if is_tight else iterated.solve(row, b)

    shift = np.zeros_like(values)
    noise = None
    for _ in range(RECENTRINGS):
        correction = -ForwardSubstitution(linear, solve)(residuals)
        guess = values + shift + correction
        if noise is None:
            noise = dofs.rms(1e4 * plain.noise(guess))
        spreads = np.hypot(dofs.spreads(guess), noise)
        offsets = dofs.offsets(correction, spreads)
        if not offsets.any():
            break
        shift = shift + offsets
        residuals = linear.residuals(shift)
    fields = dofs.field_of_component
    return Scaling(dofs.means(guess), spreads[fields]), dofs.rms(guess - values)[fields]
