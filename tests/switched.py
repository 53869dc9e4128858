"""Random switched and pulsed marches of a rod, with closed forms. As a script, it runs a range of seeds.

The rod's two modes, 1 and cos πx, obey u' = −λu + g(t). On an even mesh, both are eigenvectors.
"""

import sys

import jax.numpy as jnp
import numpy as np
from scipy.special import erfc, erfcx

import jaxprec as jp
from jaxprec import fem

CELLS = 6
EIGENVALUE = 6 * CELLS**2 * (1 - np.cos(np.pi / CELLS)) / (2 + np.cos(np.pi / CELLS))


def shape(at):
    nodes = np.linspace(0, 1, CELLS + 1)
    return jnp.interp(at.x[0], nodes, 1 + np.cos(np.pi * nodes))


def source(t, a):
    z = (t - a["centre"]) / a["width"]
    box = (t >= a["on"]) & (t < a["off"])
    ramp = jnp.clip((t - a["ramp"][0]) / a["ramp"][1], 0, 1)
    return a["sizes"] @ jnp.array([t > a["switch"], box, jnp.exp(-(z**2)), ramp], float)


def form(u, v, at):
    a = at.args
    load = source(at.t, a) * shape(at)
    return (u.dt + a["decay"] * u.val - load) * v.val + a["k"] * u.grad @ v.grad


def rod():
    mesh = jp.Mesh.box(0, 1, CELLS)
    args = dict.fromkeys(["centre", "width", "on", "off", "switch", "decay", "k", "start"], 1.0)
    args |= {
        "ramp": np.ones(2),
        "sizes": np.ones(4),
    }
    return fem.system(mesh, fem.Field("u", initial=lambda at: at.args["start"] * shape(at)), form, args=args)


def drawn(seed):
    """The args, the kept times and the tolerance. Each part of the source adds about 1 to u."""
    random = np.random.default_rng(seed)
    span = 10 ** random.uniform(-3, 6)
    first = random.choice([0, 0, span * random.uniform(-2, 5)])
    count = random.integers(2, 40)
    shares = [
        np.linspace(0, 1, count),
        np.r_[0, np.sort(random.uniform(size=count)), 1],
        np.r_[0, np.geomspace(1e-5, 1, count)],
    ]
    times = first + span * shares[random.integers(3)]
    switch, on, centre, ramp = (
        random.choice(times[1:-1])
        if count > 2 and random.random() < 0.3
        else first + span * random.uniform(0.01, 0.95)
        for _ in range(4)
    )
    box, width, rise = span * 10 ** random.uniform([-6, -6, -4], -1.5)
    sizes = random.normal(size=4) * (random.random(4) < 0.7) / [span, box, width, span]
    rates = 10 ** random.uniform(-1, [1, 2]) / span
    args = {"switch": switch, "on": on, "off": on + box, "centre": centre, "width": width, "sizes": sizes}
    args |= {
        "ramp": np.array([ramp, rise]),
        "decay": rates[0],
        "k": rates[1],
        "start": random.choice([0.0, 1.0]),
    }
    return args, times, 10 ** random.uniform(-8, -3)


def mode(t, first, rate, a):
    def step(start):
        return -np.expm1(-rate * (t - start).clip(0)) / rate

    def slope(start):
        z = rate * (t - start).clip(0)
        return np.where(z < 1e-3, z**2 / 2 - z**3 / 6 + z**4 / 24, z + np.expm1(-z)) / rate**2

    def pulse(end):
        z, shift = (end - a["centre"]) / a["width"], rate * a["width"] / 2
        early = erfcx((shift - z).clip(0)) * np.exp(-(z**2) - rate * (t - end))
        late = erfc(shift - z) * np.exp((shift**2 - rate * (t - a["centre"])).clip(max=50))
        return np.sqrt(np.pi) / 2 * a["width"] * np.where(z < shift, early, late)

    ramp = (slope(a["ramp"][0]) - slope(a["ramp"].sum())) / a["ramp"][1]
    parts = [step(a["switch"]), step(a["on"]) - step(a["off"]), pulse(t) - pulse(first + 0 * t), ramp]
    return a["start"] * np.exp(-rate * (t - first)) + a["sizes"] @ parts


def scored(system, seed):
    """The worst kept time's error, over the field's size then or a hundredth of its largest, and the run."""
    args, times, tol = drawn(seed)
    solution = jp.solve(system.at(**args), jp.March(times, jp.Direct(), tol=tol))
    t = np.r_[times, solution.pieces.breaks]
    mean, wave = (mode(t, times[0], args["decay"] + k * args["k"], args) for k in (0, EIGENVALUE))
    exact = mean[:, None] + np.outer(wave, np.cos(np.pi * system.points[:, 0]))
    sizes = np.linalg.norm(exact, axis=1)
    sizes = np.maximum(sizes, 0.01 * sizes.max() + 1e-300)[: len(times)]
    return (np.linalg.norm(solution.values - exact[: len(times)], axis=1) / sizes).max(), tol, solution.report


if __name__ == "__main__":
    system, rows = rod(), []
    for seed in range(*map(int, sys.argv[1:])):
        error, tol, report = scored(system, seed)
        rows.append((error / tol, error / max(report.time_error, 1e-11), report.time_steps))
        if rows[-1][0] > 1 or rows[-1][1] > 1.5 or rows[-1][2] > 400:
            print(seed, tol, *rows[-1])
    print(
        "The largest error / tol, error / estimate and steps:",
        np.max(rows, axis=0),
        "median:",
        np.median(rows, axis=0),
    )
