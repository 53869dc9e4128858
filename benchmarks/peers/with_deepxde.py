"""Three cases for DeepXDE on PyTorch. Conditions are built into the network wherever that is simple."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from time import perf_counter
from typing import Any

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import numpy as np
import torch

ADAM_STEPS = 2000
STRIDE = 200  # steps between two scores


@dataclass(frozen=True)
class Setup:
    data: Any
    net: Any
    weights: list[float] | None = None
    predict: Callable[[Any, np.ndarray], np.ndarray] = dde.Model.predict


def poisson(penalty: float = 3e4) -> Setup:
    square = dde.geometry.Rectangle([-0.5, -0.5], [0.5, 0.5])
    holes = [dde.geometry.Disk([x, y], 0.1) for x in (-0.3, 0.3) for y in (-0.3, 0.3)]
    plate = reduce(dde.geometry.CSGDifference, holes, square)
    # DeepXDE's own sampling of this boundary gives the square a sixteenth of the points.
    outer, inner = (
        square.uniform_boundary_points(200),
        np.vstack([h.uniform_boundary_points(50) for h in holes]),
    )
    condition = dde.icbc.PointSetBC(np.r_[outer, inner], np.r_[1 + 0 * outer, 0 * inner][:, :1])
    data = dde.data.PDE(plate, lambda x, u: _laplacian(u, x), condition, num_domain=1500)
    net = _network([2, 32, 32, 32, 32, 1])
    net.apply_feature_transform(lambda x: 4 * x)
    return Setup(data, net, [1, penalty])


def burgers() -> Setup:
    """The collocation points crowd towards the shock, as the cells of our mesh do."""

    def residual(x: Any, u: Any) -> Any:
        u_x, u_t = (dde.grad.jacobian(u, x, j=j) for j in (0, 1))
        return u_t + u * u_x - 0.01 / np.pi * dde.grad.hessian(u, x, i=0, j=0)

    box = dde.geometry.Rectangle([-1, 0], [1, 1])
    crowded = box.random_points(1500, "Halton") ** [5, 1]
    net = _network([2, 20, 20, 20, 20, 1])
    net.apply_output_transform(lambda x, y: x[:, 1:] * (1 - x[:, :1] ** 2) * y - torch.sin(np.pi * x[:, :1]))
    return Setup(dde.data.PDE(box, residual, [], num_domain=2500, anchors=crowded), net)


def cavity() -> Setup:
    """The points crowd towards the walls. The pressure is shifted to its pin afterwards."""

    def residuals(x: Any, w: Any) -> list[Any]:
        d = [[dde.grad.jacobian(w, x, i, j) for j in (0, 1)] for i in range(3)]
        momentum = [
            w[:, :1] * d[i][0] + w[:, 1:2] * d[i][1] + d[2][i] - 0.01 * _laplacian(w, x, i) for i in (0, 1)
        ]
        return [*momentum, d[0][0] + d[1][1]]

    def walls(at: Any, w: Any) -> Any:
        x, y = at[:, :1], at[:, 1:]
        lid, bubble = 4 * x * (1 - x), 16 * x * (1 - x) * y * (1 - y)
        return torch.cat([lid * y + bubble * w[:, :1], bubble * w[:, 1:2], w[:, 2:]], 1)

    square = dde.geometry.Rectangle([0, 0], [1, 1])
    crowded = (1 - np.cos(np.pi * square.random_points(1000, "Halton"))) / 2
    net = _network([2, 32, 32, 32, 32, 3])
    net.apply_feature_transform(lambda x: 4 * x - 2)
    net.apply_output_transform(walls)
    return Setup(
        dde.data.PDE(square, residuals, [], num_domain=1000, anchors=crowded),
        net,
        predict=lambda model, x: model.predict(x) - [0, 0, 1] * model.predict(np.zeros((1, 2))),
    )


CASES = {"poisson2d-c": poisson, "burgers1d-c": burgers, "ns2d-c": cavity}


def _network(sizes: list[int]) -> Any:
    return dde.nn.FNN(sizes, "tanh", "Glorot normal")


def _laplacian(y: Any, x: Any, component: int = 0) -> Any:
    return sum(dde.grad.hessian(y, x, component, k, k) for k in (0, 1))


def history(
    name: str, score: Callable[[Callable[[np.ndarray], np.ndarray]], float], seconds: float
) -> list[dict[str, float]]:
    """The error against time of Adam and then L-BFGS. The time includes the set-up, and not the scoring."""
    dde.config.set_default_float("float64")  # in float32 L-BFGS soon stalls
    dde.config.set_random_seed(0)
    started, entries = perf_counter(), []
    setup = CASES[name]()
    model = dde.Model(setup.data, setup.net)

    class Record(dde.callbacks.Callback):
        def on_epoch_end(self) -> None:
            nonlocal started
            if model.opt_name == "L-BFGS" or model.train_state.step % STRIDE == 0:
                now = perf_counter()
                entries.append({"seconds": now - started, "l2re": score(lambda x: setup.predict(model, x))})
                model.stop_training = now - started > seconds
                started += perf_counter() - now

    model.compile("adam", lr=3e-3, loss_weights=setup.weights, verbose=0)
    model.train(iterations=ADAM_STEPS, callbacks=[Record()], verbose=0)
    dde.optimizers.set_LBFGS_options(maxiter=10**9, gtol=0)
    dde.optimizers.LBFGS_options.update(iter_per_step=STRIDE, fun_per_step=2 * STRIDE)
    # PyTorch's L-BFGS skips its update when s·y < 1e-10, so a small loss must be scaled up.
    weights = 1e6 * np.array(setup.weights or np.ones_like(model.train_state.loss_train))
    while perf_counter() - started < seconds:
        model.compile("L-BFGS", loss_weights=weights.tolist(), verbose=0)
        model.train(callbacks=[Record()], verbose=0)
    return entries
