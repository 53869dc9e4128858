"""Inverse problems beyond the suite: `python -m benchmarks.inverse`."""

import argparse
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem, problems


def bump(x: jax.Array) -> jax.Array:
    return 1.5 + jnp.exp(-3 * ((x[0] + 0.3) ** 2 + (x[1] - 0.4) ** 2)) - 0.4 * x.prod()


def other_field(draws: int) -> None:
    """hinv's tuned recipe, with a bump on a saddle in place of its conductivity."""
    case = problems.cases()["hinv"]
    problem = replace(case.inverse, a=bump)
    system, (points, values) = problem.system(*case.tuned.system.args), problem.reference()
    for seed in range(draws):
        solution = jp.solve(
            system, case.tuned.method(problem.observations(seed)), net=case.tuned.net(seed=seed)
        )
        error = np.linalg.norm(solution.args["a"](points) - values[:, 1]) / np.linalg.norm(values[:, 1])
        print(
            f"another a, draw {seed}: error {error:.2e}, {sum(solution.report.seconds.values()):.0f} s",
            flush=True,
        )


def posterior_width(draws: int) -> None:
    """What hinv's observations leave open in a, beside the error, both relative to a's norm."""
    case = problems.cases()["hinv"]
    system, (points, values) = case.tuned.system(), case.inverse.reference()
    for seed in range(draws):
        method = jp.Invert(case.inverse.observations(seed), jp.March(np.linspace(0, 1, 21), jp.Direct()))
        a, size = jp.solve(system, method).args["a"], np.linalg.norm(values[:, 1])
        error, width = (np.linalg.norm(x) / size for x in (a(points) - values[:, 1], a.deviation(points)))
        print(f"hinv, draw {seed}: error {error:.2e}, posterior deviation {width:.2e}", flush=True)


def diffusivity(draws: int) -> None:
    """k = 0.1 in u_t = k Δu, from a guess of 1 and 200 values whose noise is 1% of their root mean square."""
    u = fem.Field(
        "u", degree=2, dirichlet={"boundary": 0.0}, initial=lambda at: jnp.sin(jnp.pi * at.x).prod()
    )
    system = fem.system(
        jp.Mesh.box([0, 0], [1, 1], 10),
        u,
        lambda u, v, at: u.dt * v.val + at.args["k"] * u.grad @ v.grad,
        args={"k": jp.Unknown(1.0, positive=True)},
    )
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        points = rng.random((200, 3))
        values = np.sin(np.pi * points[:, :2]).prod(axis=1) * np.exp(-0.2 * np.pi**2 * points[:, 2])
        values += 0.01 * np.sqrt(np.mean(values**2)) * rng.standard_normal(len(values))
        solution = jp.solve(
            system, jp.Invert(jp.Observations(points, values), jp.March(np.linspace(0, 1, 41)))
        )
        error = abs(solution.args["k"] / 0.1 - 1)
        print(
            f"diffusivity, draw {seed}: error {error:.2%}, {sum(solution.report.seconds.values()):.0f} s",
            flush=True,
        )


def coverage(draws: int) -> None:
    """Of the 95% band of a rod's conductivity, from 100 temperatures, over ten times as many draws."""
    u = fem.Field("u", degree=2, dirichlet={"left": 0.0})
    system = fem.system(
        jp.Mesh.box(0, 1, 30),
        u,
        fem.heat("k"),
        on={"right": lambda u, v, at: -v.val},
        args={"k": jp.UnknownField(1.0, positive=True)},
    )
    x, misses, widths = np.linspace(0.01, 1, 100)[:, None], [], []
    resistance, temperature = 1 + 0.4 * np.sin(5 * x[:, 0]), x[:, 0] + 0.08 * (1 - np.cos(5 * x[:, 0]))
    for seed in range(10 * draws):
        data = jp.Observations(x, temperature + 0.005 * np.random.default_rng(seed).standard_normal(100))
        k = jp.solve(system, jp.Invert(data, jp.Direct())).args["k"]
        misses.append(k(x) - 1 / resistance)
        widths.append(k.deviation(x))
    share, ratio = (
        np.mean(np.abs(misses) < 1.96 * np.array(widths)),
        np.linalg.norm(widths) / np.linalg.norm(misses),
    )
    print(f"The band holds {share:.1%} of the true values, and is {ratio:.2f} times as wide as the errors.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5, help="of the noise")
    measures = {f.__name__: f for f in (other_field, posterior_width, diffusivity, coverage)}
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    for name in parser.parse_args().only:
        measures[name](parser.parse_args().draws)
