"""A gradient's time over a value's, and its memory in a march: `python -m benchmarks.gradients.cost`."""

import resource
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from benchmarks.processes import cold
from jaxprec import fem

MESH = jp.Mesh.box([0, 0], [1, 1], 99, cell="quad")
jax.config.update("jax_enable_x64", True)


def times(is_per_cell: bool) -> None:
    """Each call has other coefficients, so that none finds its factors made."""
    k = np.ones(len(MESH.cells) if is_per_cell else ())
    u = fem.Field("u", dirichlet={"left": 0.0})
    system = fem.system(MESH, u, fem.heat("k", source=1.0), args={"k": jp.PerCell(k) if is_per_cell else k})
    solve, random = jp.differentiable(system), np.random.default_rng(0)
    value = jax.jit(lambda k: (solve({"k": k}).values ** 2).mean())
    seconds = {value: [], jax.jit(jax.value_and_grad(value)): []}
    for function in list(seconds) * 15:
        started = perf_counter()
        jax.block_until_ready(function(k + random.random(k.shape)))
        seconds[function].append(perf_counter() - started)
    alone, both = map(np.median, seconds.values())
    print(
        f"{k.size} parameters: a value in {alone:.3f} s, and with its gradient {both / alone:.2f} times that"
    )


def memory(steps: int) -> None:
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x).prod(), dirichlet={"boundary": 0.0})
    system = fem.system(
        MESH, u, lambda u, v, at: u.dt * v.val + at.args["k"] * u.grad @ v.grad, args={"k": 0.1}
    )
    solve = jp.differentiable(system, np.linspace(0, 1, steps + 1), keep=[1.0])
    gradient = jax.jit(jax.grad(lambda k: solve({"k": k}).values[-1].sum())).lower(0.1).compile()
    gradient(0.1).block_until_ready()
    buffers = gradient.memory_analysis().temp_size_in_bytes / 2**20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{steps} steps: XLA's buffers take {buffers:.1f} MiB, and the process {peak:.0f} MiB")


if __name__ == "__main__":
    for is_per_cell in False, True:
        cold(times, is_per_cell)
    for steps in 100, 1000:
        cold(memory, steps)
