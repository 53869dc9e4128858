"""The baseline of the paper's Table 3: a value of a at each node, by L-BFGS on adjoint gradients."""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from jax.scipy.ndimage import map_coordinates
from scipy.fft import dstn
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import minimize

import jaxprec as jp
from jaxprec import fem, linalg
from jaxprec.fem.integrand import Jet
from jaxprec.problems.diffusion import Diffusion
from jaxprec.system import At

CELLS, STEPS = 40, 10
FOLDS = 4  # of the observations, each of which is held out in turn
SIZES = np.geomspace(0.02, 0.54, 4)  # of the prior on log a, in turn


class Adjoint:
    """P1 elements and Crank-Nicolson steps. It knows what the networks do. Use it in `jax.enable_x64`."""

    def __init__(self, problem: Diffusion, data: jp.Observations) -> None:
        self.axis, self.evolves = np.linspace(problem.low, 1, CELLS + 1), problem.evolves
        self.mesh = jp.Mesh.from_grid(jp.Grid(self.axis, self.axis))
        self.times = np.linspace(0, 1, STEPS + 1 if self.evolves else 2)
        start, a = problem.exact(self.mesh.points).T
        self.start, self.lift = start * self.evolves, _coons(np.log(a).reshape(CELLS + 1, -1))
        self.free = np.flatnonzero(np.pad(np.ones((CELLS - 1, CELLS - 1)), 1))
        self.sampling, self.values = self._sampling(data.points), data.values[:, 0]

        def stiffness(log_a: jax.Array) -> BCOO:
            def form(u: Jet, v: Jet, at: At) -> jax.Array:
                index = (at.x - problem.low) / (self.axis[1] - self.axis[0])
                return jnp.exp(map_coordinates(log_a, list(index), 1)) * u.grad @ v.grad

            return fem.assemble(self.mesh, fem.Field("u"), form, quadrature=1)[0]

        def mass(t: jax.Array) -> tuple[BCOO, jax.Array]:
            return fem.assemble(
                self.mesh, fem.Field("u"), lambda u, v, at: (u.val - problem.f(at.x, t)) * v.val
            )

        def energy(log_a: jax.Array, adjoints: jax.Array, states: jax.Array) -> jax.Array:
            return jnp.vdot(adjoints, stiffness(log_a) @ states)

        self.stiffness, self.gradient = jax.jit(stiffness), jax.jit(jax.grad(energy))
        masses, self.loads = zip(*map(jax.jit(mass), (self.times[1:] + self.times[:-1]) / 2), strict=True)
        self.mass = linalg.to_scipy(masses[0]) / self.times[1] * self.evolves

    def unregularised(self, points: np.ndarray) -> np.ndarray:
        """u and a at `points`, (n, 2), as in the paper."""
        return self._at(self._fit(lambda z: z, 0, np.ones(len(self.values)), None, 200)[0], points)

    def regularised(self, points: np.ndarray) -> np.ndarray:
        """Under a Matérn prior, whose size cross-validation chooses."""
        k = np.arange(1, CELLS) ** 2
        spectrum = (1 + (k[:, None] + k) / 64) ** -8.0

        def fit(size: float, used: np.ndarray, start: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            scale = size * CELLS * spectrum / np.linalg.norm(spectrum)
            return self._fit(lambda z: _sines(scale * _sines(z)), noise**2, used, start, 60)

        noise, folds = np.std(self._residuals(self.lift)[0]), np.arange(len(self.values)) % FOLDS
        scores, fits = np.zeros(len(SIZES)), []
        for j, size in enumerate(SIZES):
            fits.append(fit(size, folds >= 0, None))
            for fold in range(FOLDS):
                residuals = self._residuals(fit(size, folds != fold, fits[j][1])[0])[0]
                scores[j] += np.sum(residuals[folds == fold] ** 2)
        return self._at(fits[scores.argmin()][0], points)

    def _fit(
        self,
        root: Callable[[np.ndarray], np.ndarray],
        weight: float,
        used: np.ndarray,
        start: np.ndarray | None,
        steps: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Minimise ‖residuals‖² + weight ‖z‖², where log a = lift + root(z) and `root` is symmetric."""

        def field(z: np.ndarray) -> np.ndarray:
            return self.lift + np.pad(root(z.reshape(CELLS - 1, -1)), 1)

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            residuals, _, pull_back = self._residuals(field(z))
            gradient = root(pull_back(used * residuals)[1:-1, 1:-1]).ravel()
            return (used @ residuals**2 + weight * z @ z) / 2, gradient + weight * z

        start = np.zeros(len(self.free)) if start is None else start
        bounds = None if weight else [(-10, 10)] * len(start)
        options = {"maxfun": steps, "ftol": 1e-6}
        z = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        return field(z), z

    def _residuals(
        self, log_a: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The residuals, the states at each time, and the transposed derivative of the residuals."""
        K, theta, free = linalg.to_scipy(self.stiffness(log_a)), 0.5 if self.evolves else 1, self.free
        factors = linalg.lu((self.mass + theta * K)[free][:, free])
        explicit = self.mass - (1 - theta) * K
        states = np.outer(self.times == 0, self.start)
        for k, load in enumerate(self.loads):
            states[k + 1, free] = factors.solve((explicit @ states[k] + np.asarray(load))[free])

        def pull_back(residuals: np.ndarray) -> np.ndarray:
            sources, adjoints = (self.sampling.T @ residuals).reshape(states.shape)[1:], 0 * states
            for k in reversed(range(len(sources))):
                adjoints[k, free] = factors.solve((sources[k] + explicit @ adjoints[k + 1])[free])
            means = np.stack([(1 - theta) * old + theta * new for old, new in pairwise(states)])
            return -np.asarray(self.gradient(log_a, adjoints[:-1].T, means.T))

        return self.sampling @ states.ravel() - self.values, states, pull_back

    def _sampling(self, points: np.ndarray) -> sp.csr_array:
        (nodes, weights), n = (
            fem.Interpolant(self.mesh, ((1, 1),)).stencils(points[:, :2])[0],
            len(self.start),
        )
        space = sp.csr_array(
            (weights.ravel(), nodes.ravel(), np.arange(0, nodes.size + 1, 3)), (len(points), n)
        )
        t = points[:, 2] if self.evolves else np.ones(len(points))
        return sp.hstack(
            [sp.diags_array(np.interp(t, self.times, 1.0 * (self.times == s))) @ space for s in self.times],
            "csr",
        )

    def _at(self, log_a: np.ndarray, points: np.ndarray) -> np.ndarray:
        a = np.exp(RegularGridInterpolator((self.axis, self.axis), log_a)(points[:, :2]))
        return np.c_[self._sampling(points) @ self._residuals(log_a)[1].ravel(), a]


def _sines(z: np.ndarray) -> np.ndarray:
    return dstn(z, type=1, norm="ortho")


def _coons(values: np.ndarray) -> np.ndarray:
    """The transfinite interpolant of a square array's four edges."""
    ends = np.linspace([1, 0], [0, 1], len(values))
    rows, columns = values[[0, -1]], values[:, [0, -1]]
    return ends @ rows + columns @ ends.T - ends @ rows[:, [0, -1]] @ ends.T
