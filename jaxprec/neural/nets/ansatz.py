"""A user's function around a network, which builds conditions into the solution."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen
from jaxprec.functions import Loader
from jaxprec.typing import Ansatz, Header, Numbers


def checked(ansatz: Ansatz, dim: int, outputs: int) -> Ansatz:
    """The user's ansatz, checked and traced now, so that later changes to its variables have no effect."""
    if not callable(ansatz):
        raise InputError(f"ansatz must be a function (x, y), not {ansatz!r}.")

    def at_point(x: jax.Array, y: jax.Array) -> jax.Array:
        u = jnp.atleast_1d(jnp.asarray(ansatz(x, y)))
        if u.shape != y.shape or jnp.iscomplexobj(u):
            got = f"{u.dtype} of shape {u.shape}"
            raise InputError(f"ansatz= must return shape {y.shape}, one real for each component, not {got}.")
        return u

    by_precision = {}
    for is_double in (False, True):
        with jax.enable_x64(is_double):
            by_precision[jnp.result_type(float)] = Frozen(at_point, np.zeros(dim), np.zeros(outputs))
    return lambda x, y: by_precision[jnp.result_type(float)](x, y)


def applied(ansatz: Ansatz, points: Numbers, outputs: Numbers) -> jax.Array:
    """The solution (..., components) at points (..., d)."""
    return jnp.vectorize(ansatz, signature="(d),(c)->(c)")(points, outputs)


def affine(ansatz: Ansatz, points: np.ndarray, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The a and b (n, outputs) for which the ansatz is a + b y at each point. Any other form is refused."""
    probe = np.linspace(-0.7, -0.2, outputs)
    padded = np.resize(points, (2 ** len(points).bit_length(), points.shape[1]))  # which spares compilations
    y = np.stack([0 * probe, 1 + 0 * probe, probe])[:, None]
    zero, one, probed = np.asarray(_compiled(ansatz, padded, y))[:, : len(points)]
    slope = one - zero
    if not (abs(zero + slope * probe - probed) <= 1e-9 * (abs(zero) + abs(one))).all():
        raise InputError(
            "Auto fits LocalMLPs box by box, so each component of the ansatz must be a(x) + b(x) y, with its "
            "own y alone. For any other ansatz, use Train or another network."
        )
    return zero, slope


_compiled = jax.jit(applied, static_argnums=0)


def fingerprint(ansatz: Ansatz, inputs: np.ndarray, outputs: int) -> list[float]:
    """The ansatz's values at a few fixed arguments, by which a file recognises it.

    `inputs`, (2, d), is the input scaling as a file holds it.
    """
    middle, radii = inputs
    rng = np.random.default_rng(0)
    points = middle + radii * rng.uniform(-1, 1, (4, len(middle)))
    with jax.enable_x64(True):
        return np.nan_to_num(applied(ansatz, points, rng.random((4, outputs)))).ravel().tolist()


def of_file(header: Header, loader: Loader, inputs: np.ndarray, outputs: int) -> Ansatz | None:
    """The loader's ansatz, if it is the one that the stored network was trained in."""
    stored = header.get("ansatz")
    given = loader.ansatz
    trained = f"The network in {loader.path} was trained"
    if stored and not given:
        raise InputError(f"{trained} in an ansatz. Give ansatz=<that function>.")
    if given and not stored:
        raise InputError(f"{trained} with no ansatz. Leave out ansatz=.")
    if given and stored and not np.allclose(fingerprint(given, inputs, outputs), stored, rtol=1e-5, atol=0):
        raise InputError(f"{trained} in another ansatz than this one.")
    return given
