"""Does the condition number predict how an ordinary PINN trains? The study of appendix C."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from time import perf_counter

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure
from scipy.stats import pearsonr, spearmanr

import jaxprec as jp
from jaxprec.conditioning.number import norms
from jaxprec.linalg import to_scipy
from jaxprec.neural.nets import Model, Scaling
from jaxprec.studies.study import Row, Study, Table, relative_error
from jaxprec.studies.sweeps import SWEEPS, Sweep, poisson

METHODS = {"pinn": "ordinary PINN", "ours": "preconditioned"}
CONDITION_NUMBERS = {"cond": "Eq. 77", "source_cond": "source alone"}
FREQUENCIES = range(1, 6)  # P, in the one-dimensional Poisson problem
MILESTONE = 0.1  # the error whose first passing measures the speed of convergence


@dataclass(frozen=True)
class Settings:
    """The size of the study.

    Attributes:
        label: its name, in the results' folder and tables.
        values: how many values of each sweep's parameter to take, or None for all.
        width, depth: of the network.
        points: for collocation.
        steps: of Adam.
        rate: Adam's learning rate, or None for the paper's.
    """

    label: str
    values: int | None
    width: int
    depth: int
    points: int
    steps: int
    rate: float | None

    def net(self, inputs: int) -> jp.MLP:
        """A tanh MLP. In the paper's settings, all layers but the last have Glorot's variance."""
        frequency = 1.0 if self.rate else (2 * inputs / self.width) ** 0.5
        return jp.MLP(inputs, 1, width=self.width, depth=self.depth, activation="tanh", frequency=frequency)


REDUCED = Settings("reduced", 7, 32, 3, 2048, 4000, 3e-3)
FULL = Settings("full", None, 100, 5, 8192, 20_000, None)


def study(full: bool) -> Study:
    """The Poisson problems and the three sweeps. With `full` the settings are the paper's."""
    settings = FULL if full else REDUCED
    jobs: dict[str, Callable[[], Row]] = {
        f"poisson-{P}": partial(measure_norm, P, settings) for P in FREQUENCIES
    }
    for sweep in SWEEPS:
        count = settings.values or len(sweep.values)
        for k in np.linspace(0, len(sweep.values) - 1, count).round().astype(int):
            jobs[f"{sweep.name}-{k}"] = partial(measure, sweep, float(sweep.values[k]), settings)
    note = (
        f"The {settings.label} sweep: {settings.depth} tanh layers of {settings.width}, {settings.steps} "
        f"steps of Adam, {settings.points} collocation points, one seed. 'Steps' counts those until the "
        f"error is below {MILESTONE}. A rate is the tangent kernel's mean eigenvalue at the start, over the "
        "mean square of the data."
    )
    return Study("conditioning", settings.label, note, jobs, tables, figures)


def measure_norm(P: int, settings: Settings) -> Row:
    """The norm of the Poisson problem's inverse, by finite differences and by a network."""
    system, pinn = poisson(P, settings.points // 4)
    by_network = pinn.inverse_norm(settings.net(1), settings.steps // 4)
    return {
        "problem": "poisson",
        "value": P,
        "differences": norms(system, None, True).inverse,
        "network": by_network,
    }


def measure(sweep: Sweep, value: float, settings: Settings) -> Row:
    """The condition numbers at one value of a sweep, and how both methods train there."""
    sizes = norms(sweep.coarse(value), None, True)
    net = settings.net(2)
    adam = optax.adam(settings.rate or sweep.rate, b1=0.99, b2=0.99)
    system = sweep.fine(value)
    curves: dict[str, list[tuple[int, float]]] = {name: [] for name in METHODS}
    points = sweep.points(2048, seed=1)
    error = partial(relative_error, reference=sweep.exact(value, points))

    started = perf_counter()
    sweep.pinn(value, settings.points).train(
        net, settings.steps, adam, lambda step, u: curves["pinn"].append((step, error(u(points))))
    )
    seconds = {"pinn": perf_counter() - started}

    def score(solution: jp.Solution) -> None:
        curves["ours"].append((solution.report.steps, error(solution(points))))

    iterations = 1 if system.is_linear else 5
    method = jp.Newton(iterations, jp.Train(settings.steps // iterations, adam), tol=0)
    ours = jp.solve(system, method, net=net, callback=score, throw=False)
    direct = jp.solve(system, jp.Direct())
    seconds["ours"] = sum(ours.report.seconds.values())
    seconds["direct"] = sum(direct.report.seconds.values())
    jax.clear_caches()
    errors = {name: curve[-1][1] for name, curve in curves.items()}
    errors["direct"] = relative_error(direct.values, sweep.exact(value, direct.points))
    return {
        "problem": sweep.name,
        "value": value,
        "cond": sizes.data / sizes.solution * sizes.inverse,
        "source_cond": sizes.source / sizes.solution * sizes.inverse,
        "curves": curves,
        "errors": errors,
        "seconds": seconds,
        "rates": convergence_rates(system, direct.values, net),
    }


def convergence_rates(system: jp.System, u: np.ndarray, net: jp.MLP) -> dict[str, float]:
    """Eq. 65 for the residual, tr(J Jᵀ) / N, without and with P.

    Each is divided by the mean square of its right-hand side, as scaling a loss scales its kernel.
    """
    model = Model.of(net, Scaling.onto(system.points), Scaling(np.zeros(1), np.ones(1)), np.float32)
    weights, unravel = ravel_pytree(model.params)
    row = jax.grad(lambda w, x: model.scaled(unravel(w), x)[0])
    jacobian = np.asarray(jax.jit(jax.vmap(row, (None, 0)))(weights, model.inputs.undo(system.points)))
    with jax.enable_x64(True):
        A = to_scipy(system.jacobian(u))
        b = system.residual(0 * u)
        P = jp.ilu(A)
        traces = np.zeros(2)
        for columns in np.array_split(jacobian, 1 + weights.size // 256, axis=1):
            J = A @ columns
            traces[0] += np.sum(np.square(J))
            traces[1] += np.sum(np.square(np.asarray(P.solve(J))))
        return {
            "plain": traces[0] / float(b @ b),
            "preconditioned": traces[1] / float(np.sum(P.solve(b) ** 2)),
        }


def tables(rows: list[Row]) -> dict[str, Table]:
    """The norms of the Poisson problems, each sweep's errors, and their correlations."""
    titled = {"The norm of the inverse for u'' = f on (0, 2π/P)": _norm_table(rows)}
    for sweep, group in _by_sweep(rows):
        heading = [sweep.parameter, "cond", "source alone", "PINN", "preconditioned", "direct"]
        heading += ["steps: PINN / prec.", "seconds: PINN / prec. / direct", "rate", "rate with P"]
        titled[f"{sweep.name.capitalize()}: relative L2 errors"] = [heading, *map(_sweep_cells, group)]
    titled["Correlation of the normalised condition number with the error's logarithm"] = _correlations(rows)
    return titled


def figures(rows: list[Row]) -> Figure:
    """A column for each sweep: the final errors, the errors during training, and the convergence rates."""
    figure, grid = plt.subplots(3, len(SWEEPS), figsize=(12.4, 10), layout="constrained", squeeze=False)
    for (sweep, group), (errors, training, rates) in zip(_by_sweep(rows), grid.T, strict=False):
        x = _normalised(sweep, group, "source_cond")
        for (method, name), mark, line in zip(METHODS.items(), "os", ("--", "-"), strict=True):
            errors.semilogy(x, [row["errors"][method] for row in group], mark, label=name)
            for k, row in enumerate(group):
                curve = np.transpose(row["curves"][method])
                colour = plt.get_cmap("viridis")(0.9 * x[k])
                training.semilogy(*curve, line, color=colour, lw=1, label=name if k == 0 else "")
        direct_errors = [row["errors"]["direct"] for row in group]
        errors.semilogy(x, direct_errors, "x", color="grey", label="direct solve")
        for key, mark in (("plain", "o"), ("preconditioned", "s")):
            rates.semilogy(x, [row["rates"][key] for row in group], mark, label=key)
        errors.set(title=sweep.name, xlabel="normalised condition number (source alone)", ylabel="L2RE")
        training.set(xlabel="steps (lighter is worse conditioned)", ylabel="L2RE")
        rates.set(xlabel="normalised condition number (source alone)", ylabel="convergence rate")
    for axes in grid[:, 0]:
        axes.legend()
    return figure


def _norm_table(rows: list[Row]) -> Table:
    table = [["P", "4/P²", "finite differences", "network"]]
    for row in rows:
        if row["problem"] == "poisson":
            numbers = row["value"], 4 / row["value"] ** 2, row["differences"], row["network"]
            table.append([f"{x:.5g}" for x in numbers])
    return table


def _correlations(rows: list[Row]) -> Table:
    """For each sweep and each condition number, its correlations with both methods' errors."""
    tests = {"Pearson": pearsonr, "Spearman": spearmanr}
    columns = list(product(METHODS, tests))
    table = [["sweep", "condition number", *(f"{METHODS[method]}: {test}" for method, test in columns)]]
    for sweep, group in _by_sweep(rows):
        for key, name in CONDITION_NUMBERS.items():
            x = _normalised(sweep, group, key)
            cells = [sweep.name, name]
            for method, test in columns:
                log_errors = np.log([row["errors"][method] for row in group])
                cells.append(f"{tests[test](x, log_errors).statistic:.2f}")
            table.append(cells)
    return table


def _by_sweep(rows: list[Row]) -> list[tuple[Sweep, list[Row]]]:
    """Each sweep that has measurements, with them."""
    groups = []
    for sweep in SWEEPS:
        group = [row for row in rows if row["problem"] == sweep.name]
        if group:
            groups.append((sweep, group))
    return groups


def _normalised(sweep: Sweep, rows: list[Row], key: str) -> np.ndarray:
    """One of the rows' condition numbers, mapped to [0, 1] by Eq. 104 or 105."""
    x = sweep.normalise(np.array([row[key] for row in rows]))
    return (x - x.min()) / np.ptp(x)


def _sweep_cells(row: Row) -> list[str]:
    """One measurement's row in its sweep's table."""
    return [
        *(f"{row[key]:.3g}" for key in ("value", *CONDITION_NUMBERS)),
        *(f"{error:.1e}" for error in row["errors"].values()),
        " / ".join(_steps_to_milestone(row["curves"][method]) for method in METHODS),
        " / ".join(f"{seconds:.0f}" for seconds in row["seconds"].values()),
        *(f"{rate:.1e}" for rate in row["rates"].values()),
    ]


def _steps_to_milestone(curve: list[tuple[int, float]]) -> str:
    return next((str(step) for step, error in curve if error < MILESTONE), "never")
