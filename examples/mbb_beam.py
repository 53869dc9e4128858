"""Topology optimisation: the MBB beam of Andreassen and others (2011), with sensitivities from jax.grad."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

import jaxprec as jp
from jaxprec import fem

box = jp.Mesh.box([0, 0], [60, 20], [60, 20], cell="quad")
corner = np.flatnonzero((box.points == [0, 20]).all(axis=1))
mesh = jp.Mesh.from_arrays(
    box.points, box.cells, boundaries={"left": box.boundaries["left"], "load": [corner]}
)
centres = mesh.points[mesh.cells].mean(axis=1)
near = (2.4 - cdist(centres, centres)).clip(0)
mean = near / near.sum(axis=1, keepdims=True)  # the filter
system = fem.system(
    mesh,
    fem.Field("u", shape=(2,), dirichlet={"left": (0.0, None)}, pin=((60, 0), (None, 0.0))),
    fem.elasticity(lambda at: 1e-9 + (1 - 1e-9) * at.args["density"] ** 3, 0.3, plane="stress"),
    on={"load": lambda u, v, at: v.val[1]},
    args={"density": jp.PerCell(np.ones(len(centres)))},
)
solve = jp.differentiable(system)
compliance = jax.jit(jax.value_and_grad(lambda density: system.rhs @ solve({"density": density}).values))


def optimised(filtered, steps=300):
    """The densities and each step's compliance, with the filter on the "density" or the "sensitivity"."""
    x, history, change = np.full(len(centres), 0.5), [], 1.0
    physical = (lambda x: mean @ x) if filtered == "density" else (lambda x: x)
    volumes = mean.sum(axis=0) if filtered == "density" else np.ones(len(x))
    while change > 0.01 and len(history) < steps:
        with jax.enable_x64(True):  # the stiffness spans nine decades
            value, slopes = map(np.asarray, compliance(physical(x)))
        slopes = slopes @ mean if filtered == "density" else mean @ (x * slopes) / x.clip(1e-3)

        def moved(log_price, x=x, slopes=slopes):  # by the optimality criterion
            return (x * np.sqrt(abs(slopes) / volumes / np.exp(log_price))).clip(x - 0.2, x + 0.2).clip(0, 1)

        new = moved(brentq(lambda price: volumes @ moved(price) - 0.5 * len(centres), -50, 50))
        x, change = new, abs(new - x).max()
        history.append(float(value))
    return physical(x), history


if __name__ == "__main__":
    figure, panels = plt.subplots(2, figsize=(6, 4.6), layout="constrained")
    for filtered, panel in zip(("sensitivity", "density"), panels, strict=True):
        density, history = optimised(filtered)
        print(f"{filtered} filter: from {history[0]:.3f} to {history[-1]:.3f} in {len(history)} steps")
        panel.hist2d(*centres.T, (60, 20), range=[(0, 60), (0, 20)], weights=density, cmap="Greys")
        panel.set(aspect="equal", title=f"{filtered} filter")
    figure.savefig("mbb_beam.png")
