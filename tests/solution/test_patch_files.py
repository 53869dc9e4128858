"""Solutions and checkpoints of the polynomial patches, written by commit e38a6f8, still open and resume.

`expected.npz` has the values and gradients that each solution gave there.
"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fdm, fem

FOLDER = Path(__file__).parent / "patches"
TIMES = np.linspace(0, 0.2, 9)
LINE = jp.Mesh.box(0, 1, 12)
RANDOM = np.random.default_rng(0).uniform(0.05, 0.95, (7, 2))
X, X_AND_T = RANDOM[:, :1], RANDOM * [1, 0.2]


def sine(at):
    return jnp.sin(jnp.pi * at.x[0])


def rod(k=2.0, **options):
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    return fem.system(
        LINE, u, lambda u, v, at: at.args["k"] * u.grad @ v.grad - v.val, args={"k": k}, **options
    )


def cavity():
    u = fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": 0.0, "top": (1.0, 0.0)})
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 4), [u, fem.Field("p", pin=((0, 0), 0.0))], fem.navier_stokes(1.0)
    )


def bent():
    u = fem.Field("u", degree=2, dirichlet={"boundary": sine})
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 5, cell="quad"), u, lambda u, v, at: u.grad @ v.grad - v.val
    )


def lossy():
    u = fem.Field("u", dirichlet={"left": 1.0})
    return fem.system(LINE, u, lambda u, v, at: u.grad @ v.grad - (9 + 2j) * u.val * v.val)


def on_grid(source=sine):
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    return fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.laplacian + source(at), accuracy=2)


def cooling(k=1.0):
    u = fem.Field("u", initial=sine, dirichlet={"boundary": 0.0})
    return fem.system(LINE, u, lambda u, v, at: u.dt * v.val + at.args["k"] * u.grad @ v.grad, args={"k": k})


def cooling_on_grid():
    u = fdm.Field("u", initial=sine, dirichlet={"boundary": 0.0})
    return fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.dt - u.laplacian)


def string():
    u = fem.Field("u", initial=sine, dirichlet={"boundary": 0.0})
    return fem.system(LINE, u, lambda u, v, at: u.dtt * v.val + 25 * u.grad @ v.grad)


def medium():
    x = LINE.points[LINE.cells].mean(axis=1)[:, 0]
    return rod(jp.RandomField(lambda rng: jp.PerCell(np.exp(0.1 * rng.normal() * x)), log=True, terms=1))


def stretched():
    return rod(jp.Range(1, 1.5), geometry=lambda x, args: x * args["k"])


MEDIUM = np.exp(0.05 * (np.arange(12) + 0.5) / 12)
SOLUTIONS = {  # the system and the method that made it; some points; a family's member
    "flow": (cavity, None, RANDOM, {}),
    "quadrilaterals": (bent, None, RANDOM, {}),
    "complex": (lossy, None, X, {}),
    "grid": (on_grid, None, X, {}),
    "rough-grid": (lambda: on_grid(lambda at: 1.0 * (at.x[0] > 0.51)), None, X, {}),
    "fixed-steps": (cooling, jp.March(TIMES), X_AND_T, {}),
    "chosen-steps": (string, jp.March(TIMES, tol=1e-4), X_AND_T, {}),
    "marched-grid": (cooling_on_grid, jp.March(TIMES), X_AND_T, {}),
    "family": (lambda: rod(jp.Range(1, 2)), None, X, {"k": 1.3}),
    "family-of-shapes": (stretched, None, X, {"k": 1.3}),
    "family-of-marches": (lambda: cooling(jp.Range(1, 1.2)), jp.March(TIMES, tol=1e-3), X_AND_T, {"k": 1.1}),
    "family-of-fields": (medium, None, X, {"k": MEDIUM}),
}


def cooled(x, t):
    return np.exp(-(np.pi**2) * t) * np.sin(np.pi * x)


MARCHES = {  # each was interrupted in its second callback; its closed form; how near it is to that
    "fixed-steps": (cooling, jp.March(TIMES), cooled, 3e-2),
    "marched-grid": (cooling_on_grid, jp.March(TIMES, jp.Auto(0.1), scheme="bdf2"), cooled, 3e-2),
    "radau": (cooling, jp.March(TIMES, tol=1e-5), cooled, 1e-5),
    "gauss": (
        string,
        jp.March(TIMES, tol=1e-5),
        lambda x, t: np.cos(5 * np.pi * t) * np.sin(np.pi * x),
        1e-5,
    ),
}
FINISHED = "flow", "complex", "grid", "family", "family-of-marches"
