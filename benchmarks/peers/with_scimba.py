"""Three cases for scimba's natural-gradient PINNs, on JAX. Conditions are held as for DeepXDE."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scimba_jax.domains.meshless_domains.domains_1d import Segment1D
from scimba_jax.domains.meshless_domains.domains_2d import Disk2D, Square2D
from scimba_jax.nonlinear_approximation.approximation_spaces.approximation_spaces import ApproximationSpace
from scimba_jax.nonlinear_approximation.integration.monte_carlo import DomainSampler, TensorizedSampler
from scimba_jax.nonlinear_approximation.integration.monte_carlo_time import UniformTimeSampler
from scimba_jax.nonlinear_approximation.networks.mlp import MLP
from scimba_jax.nonlinear_approximation.numerical_solvers.projectors import Projector
from scimba_jax.physical_models.elliptic_pde.laplacians import LaplacianDirichletND
from scimba_jax.physical_models.elliptic_pde.navier_stokes_stationary import NavierStokesND
from scimba_jax.physical_models.temporal_pde.viscous_burgers import ViscousBurgers1D

Predictor = Callable[[np.ndarray], np.ndarray]

SPACING = 1.03  # of the times at which it is scored


@dataclass(frozen=True)
class Setup:
    """`crowd` moves a sample's points, and `read` takes the solution and the reference's points."""

    model: Any
    space: Any
    sampler: Any
    crowd: Callable[[jax.Array], jax.Array] = lambda x: x
    read: Callable[[Callable[..., jax.Array], np.ndarray], jax.Array] = lambda u, x: u(x)


@dataclass(frozen=True)
class Settings:
    """`penalty` is the weight of the boundary's residuals."""

    optimizer: str
    widths: tuple[int, ...]
    points: int
    options: dict[str, Any] = field(default_factory=dict)
    penalty: float = 1.0


def poisson(network: Callable[[int], MLP]) -> Setup:
    plate = Square2D([(-0.5, 0.5)] * 2, is_main_domain=True)
    for k, centre in enumerate([(x, y) for x in (-0.3, 0.3) for y in (-0.3, 0.3)]):
        plate.add_hole(Disk2D(centre, 0.1, label_str="hole", label_idx=k))
    model = LaplacianDirichletND(plate, f_bc_rhs=lambda x, normal: 1.0 * (abs(x).max(keepdims=True) > 0.45))
    space = ApproximationSpace({"x": 2}, [(network(1), "scalar", None)], "x", lambda x: (4 * x,))
    return Setup(model, space, TensorizedSampler([DomainSampler(plate)], "x", ic=False))


def burgers(network: Callable[[int], MLP]) -> Setup:
    def held(y: jax.Array, t: jax.Array, x: jax.Array) -> jax.Array:
        return t * (1 - x**2) * y - jnp.sin(jnp.pi * x)

    line = Segment1D((-1.0, 1.0), is_main_domain=True)
    model = ViscousBurgers1D(line, (0.0, 1.0), bc="strong", ic="strong", sigma=0.01 / np.pi)
    space = ApproximationSpace({"x": 1, "t": 1}, [(network(1), "scalar", None)], "t_x", post_processing=held)
    sampler = TensorizedSampler([UniformTimeSampler((0.0, 1.0)), DomainSampler(line)], "t_x", False, False)
    return Setup(model, space, sampler, lambda x: x**5, lambda u, x: u(x[:, 1:], x[:, :1]))


def cavity(network: Callable[[int], MLP]) -> Setup:
    def held(w: jax.Array, x: jax.Array) -> jax.Array:
        bubble = 16 * (x * (1 - x)).prod()
        return jnp.array([4 * x[0] * (1 - x[0]) * x[1] + bubble * w[0], bubble * w[1], w[2]])

    def pinned(u: Callable[..., jax.Array], x: np.ndarray) -> jax.Array:
        return u(x) - np.array([0, 0, 1]) * u(np.zeros((1, 2)))

    square = Square2D([(0.0, 1.0)] * 2, is_main_domain=True)
    model = NavierStokesND(square, nu=0.01, bc_residuals={})
    space = ApproximationSpace({"x": 2}, [(network(3), "vec", 3)], "x", lambda x: (4 * x - 2,), held)
    sampler = TensorizedSampler([DomainSampler(square)], "x", False, False)
    return Setup(model, space, sampler, read=pinned)


ADAPTIVE = {"linesearch": "armijo", "adaptive_matrix_regularization": True}
CASES = {
    "poisson2d-c": (poisson, Settings("ENG", (20, 20, 20), 2048, ADAPTIVE, penalty=1e7)),
    "burgers1d-c": (burgers, Settings("ENG", (20, 20, 20), 2048, {"matrix_regularization": 1e-7})),
    "ns2d-c": (cavity, Settings("ENG", (20, 20, 20), 1024)),
}


def training(name: str) -> Iterator[Predictor]:
    """The network after each step, without end. Each step has new points, half of which may crowd."""
    make, settings = CASES[name]
    setup = make(partial(MLP, 2, hidden_sizes=settings.widths))
    inside = setup.model.main_domain.get_label()
    weights = {
        label: [1.0 if label == inside else settings.penalty] * residual.size
        for label, residual in setup.model.physical_residuals.items()
    }
    projector = Projector(
        setup.model, setup.space, setup.sampler, settings.optimizer, weights=weights, **settings.options
    )
    draw = projector.build_sample_func(settings.points, settings.points // 4)

    @jax.jit
    def step(space: Any, optimizer: Any, key: jax.Array) -> tuple[Any, Any, jax.Array]:
        key, sample = draw(key)
        *times, x = sample[inside]
        sample[inside] = *times, x.at[::2].set(setup.crowd(x[::2]))
        return *optimizer.update(space, sample)[1:], key

    evaluate = jax.jit(projector.evaluator.evaluate_variables)
    space, optimizer, key = projector.space, projector.optimizer, jax.random.PRNGKey(0)
    while True:
        space, optimizer, key = jax.block_until_ready(step(space, optimizer, key))
        yield partial(setup.read, partial(evaluate, space))


def history(name: str, score: Callable[[Predictor], float], seconds: float) -> list[dict[str, float]]:
    """The error against time, which includes the set-up and the compilation, and not the scoring."""
    entries: list[dict[str, float]] = []
    started = perf_counter()
    for network in training(name):
        now = perf_counter()
        if not entries or now - started > min(SPACING * entries[-1]["seconds"], seconds):
            entries.append({"seconds": now - started, "l2re": score(network)})
            started += perf_counter() - now
        if entries[-1]["seconds"] > seconds:
            break
    return entries
