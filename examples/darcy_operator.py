"""A small Fourier neural operator for Darcy flow, trained three ways for equally many steps."""

from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jaxprec as jp
from jaxprec import fem

SIDE, WIDTH, MODES, STEPS = 33, 16, 8, 6000
grid = np.meshgrid(*[np.linspace(0, 1, SIDE)] * 2, indexing="ij")
system = fem.system(
    jp.Mesh.box([0, 0], [1, 1], SIDE - 1, cell="quad"),
    fem.Field("u", dirichlet={"boundary": 0.0}),
    fem.heat("k", source=100.0),
    args={"k": jp.PerNode(np.full(SIDE**2, 6.0))},
)


def media(count, rng):
    """Permeabilities of 3 and 12, by the sign of a Gaussian field with the covariance (9 − Δ)⁻²."""
    numbers = np.pi * np.arange(SIDE)
    waves = np.cos(np.outer(numbers, np.linspace(0, 1, SIDE)))
    amplitudes = rng.standard_normal((count, SIDE, SIDE)) / (9 + np.add.outer(numbers**2, numbers**2))
    return np.float32(np.where(waves.T @ amplitudes @ waves > amplitudes[:, :1, :1], 12, 3)).reshape(
        count, -1
    )


class Operator(nnx.Module):
    """Each layer mixes its channels at each node, and in each of the lowest cosine modes."""

    def __init__(self, rngs):
        self.lift, self.project = nnx.Linear(3, WIDTH, rngs=rngs), nnx.Linear(WIDTH, 1, rngs=rngs)
        self.local = nnx.List(nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(3))
        self.spectral = nnx.Param(rngs.normal((3, MODES, MODES, WIDTH, WIDTH)) / WIDTH)

    def __call__(self, k):
        x = self.lift(jnp.stack([jnp.log2(k / 6).reshape(SIDE, SIDE), *grid], axis=-1))
        waves = np.cos(np.pi * np.outer(np.arange(MODES), np.linspace(0, 1, SIDE))) * np.sqrt(2 / SIDE)
        for local, spectral in zip(self.local, self.spectral[...], strict=True):
            modes = (jnp.einsum("ai,bj,ijc->abc", waves, waves, x)[..., None] * spectral).sum(axis=2)
            x = nnx.gelu(local(x) + jnp.einsum("ai,bj,abc->ijc", waves, waves, modes))
        return (16 * self.project(x)[..., 0] * np.prod([t * (1 - t) for t in grid], axis=0)).ravel()


def trained(loss, *data):
    """`loss` takes the model's values, and a row of each of the `data`, of which the first is the medium."""
    graph, weights = nnx.split(Operator(nnx.Rngs(0)))
    adam = optax.adam(optax.cosine_decay_schedule(1e-2, STEPS))

    @jax.jit
    def step(weights, memory, batch):
        def mean(weights):
            return jax.vmap(loss)(jax.vmap(nnx.merge(graph, weights))(batch[0]), *batch).mean()

        change, memory = adam.update(jax.grad(mean)(weights), memory)
        return optax.apply_updates(weights, change), memory

    memory = adam.init(weights)
    for rows in np.random.default_rng(0).integers(len(data[0]), size=(STEPS, 8)):
        weights, memory = step(weights, memory, [own[rows] for own in data])
    return nnx.merge(graph, weights)


if __name__ == "__main__":
    solve, k = jp.differentiable(system), media(1100, np.random.default_rng(0))
    solved = np.stack([solve({"k": own}).values for own in k])  # the last hundred are for testing
    ours, plain = jp.preconditioned_loss(system), jp.preconditioned_loss(system, None)
    for name, loss, data in [
        ("preconditioned residual", lambda u, k: ours(u, {"k": k}), [k[:1000]]),
        ("plain residual", lambda u, k: plain(u, {"k": k}), [k[:1000]]),
        ("solved examples", lambda u, k, answer: jnp.mean((u - answer) ** 2), [k[:1000], solved[:1000]]),
    ]:
        started, model = perf_counter(), trained(loss, *data)
        errors = np.linalg.norm(jax.vmap(model)(k[1000:]) - solved[1000:], axis=1)
        error = np.mean(errors / np.linalg.norm(solved[1000:], axis=1))
        print(f"{name}: error {error:.2e} on new media, after {perf_counter() - started:.0f} s", flush=True)
