"""The baseline of the paper's Table 3: a value of a at each node, by L-BFGS on adjoint gradients."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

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

CELLS = 40  # along each side of the square
STEPS = 10  # in time
FOLDS = 4  # of the observations, each of which is held out in turn
PRIOR_SIZES = np.geomspace(0.02, 0.54, 4)  # for log a, among which cross-validation chooses

LinearMap = Callable[[np.ndarray], np.ndarray]


class _Forward(NamedTuple):
    """The solution for one coefficient."""

    residuals: np.ndarray  # of the observations
    states: np.ndarray  # (times, nodes)
    pull_back: LinearMap  # the transpose of the residuals' derivative in log a


class _Fit(NamedTuple):
    log_a: np.ndarray  # at the nodes, as a square array
    z: np.ndarray  # the optimiser's variables


class Adjoint:
    """The adjoint method, on P1 elements with Crank-Nicolson steps. Use it inside `jax.enable_x64`.

    Like the networks, it is given f, a on the boundary, and u's boundary and initial values. A steady problem
    is one implicit step with no mass.
    """

    def __init__(self, problem: Diffusion, data: jp.Observations) -> None:
        self.axis = np.linspace(problem.low, 1, CELLS + 1)
        self.evolves = problem.evolves
        self.mesh = jp.Mesh.from_grid(jp.Grid(self.axis, self.axis))
        self.times = np.linspace(0, 1, STEPS + 1 if self.evolves else 2)
        u, a = problem.exact(self.mesh.points).T
        self.initial = u * self.evolves
        self.lift = _coons(np.log(a).reshape(CELLS + 1, -1))  # log a, extended inwards from the boundary
        self.free = np.flatnonzero(np.pad(np.ones((CELLS - 1, CELLS - 1)), 1))
        self.sampling = self._sampling(data.points)
        self.observed = data.values[:, 0]

        def stiffness(log_a: jax.Array) -> BCOO:
            def form(u: Jet, v: Jet, at: At) -> jax.Array:
                index = (at.x - problem.low) / (self.axis[1] - self.axis[0])
                return jnp.exp(map_coordinates(log_a, list(index), 1)) * u.grad @ v.grad

            return fem.assemble(self.mesh, fem.Field("u"), form, quadrature=1)[0]

        def mass_and_load(t: jax.Array) -> tuple[BCOO, jax.Array]:
            return fem.assemble(
                self.mesh, fem.Field("u"), lambda u, v, at: (u.val - problem.f(at.x, t)) * v.val
            )

        def energy(log_a: jax.Array, adjoints: jax.Array, states: jax.Array) -> jax.Array:
            return jnp.vdot(adjoints, stiffness(log_a) @ states)

        self.stiffness = jax.jit(stiffness)
        self.energy_gradient = jax.jit(jax.grad(energy))
        midpoints = (self.times[1:] + self.times[:-1]) / 2
        masses, self.loads = zip(*map(jax.jit(mass_and_load), midpoints), strict=True)
        self.mass = linalg.to_scipy(masses[0]) / self.times[1] * self.evolves

    def unregularised(self, points: np.ndarray) -> np.ndarray:
        """u and a at `points`, (n, 2), fitted with no prior as in the paper."""
        fit = self._fit(lambda z: z, weight=0, used=np.ones(len(self.observed)), start=None, steps=200)
        return self._at(fit.log_a, points)

    def regularised(self, points: np.ndarray) -> np.ndarray:
        """u and a at `points`, (n, 2), fitted under a Matérn prior whose size cross-validation chooses."""
        squares = np.arange(1, CELLS) ** 2  # of the wave numbers
        spectrum = (1 + (squares[:, None] + squares) / 64) ** -8.0
        noise = np.std(self._forward(self.lift).residuals)
        folds = np.arange(len(self.observed)) % FOLDS

        def fit(size: float, used: np.ndarray, start: np.ndarray | None) -> _Fit:
            scale = size * CELLS * spectrum / np.linalg.norm(spectrum)
            return self._fit(lambda z: _sine_transform(scale * _sine_transform(z)), noise**2, used, start, 60)

        scores = np.zeros(len(PRIOR_SIZES))
        fits = []
        for j, size in enumerate(PRIOR_SIZES):
            on_all = fit(size, np.ones(len(folds), bool), None)
            fits.append(on_all)
            for fold in range(FOLDS):
                on_others = fit(size, folds != fold, on_all.z)
                residuals = self._forward(on_others.log_a).residuals
                scores[j] += np.sum(residuals[folds == fold] ** 2)
        return self._at(fits[scores.argmin()].log_a, points)

    def _fit(
        self, root: LinearMap, weight: float, used: np.ndarray, start: np.ndarray | None, steps: int
    ) -> _Fit:
        """Minimise ‖`used` residuals‖² + weight ‖z‖², for log a = lift + root(z). `root` is symmetric."""

        def log_a(z: np.ndarray) -> np.ndarray:
            return self.lift + np.pad(root(z.reshape(CELLS - 1, -1)), 1)

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            residuals, _, pull_back = self._forward(log_a(z))
            gradient = root(pull_back(used * residuals)[1:-1, 1:-1]).ravel()
            return (used @ residuals**2 + weight * z @ z) / 2, gradient + weight * z

        start = np.zeros(len(self.free)) if start is None else start
        bounds = None if weight else [(-10, 10)] * len(start)
        options = {"maxfun": steps, "ftol": 1e-6}
        z = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        return _Fit(log_a(z), z)

    def _forward(self, log_a: np.ndarray) -> _Forward:
        """Solve the PDE by the θ-method, and keep its factors for the adjoint solve."""
        free = self.free
        K = linalg.to_scipy(self.stiffness(log_a))
        theta = 0.5 if self.evolves else 1
        factors = linalg.lu((self.mass + theta * K)[free][:, free])
        explicit = self.mass - (1 - theta) * K
        states = np.outer(self.times == 0, self.initial)
        for k, load in enumerate(self.loads):
            states[k + 1, free] = factors.solve((explicit @ states[k] + np.asarray(load))[free])

        def pull_back(residuals: np.ndarray) -> np.ndarray:
            sources = (self.sampling.T @ residuals).reshape(states.shape)[1:]
            adjoints = 0 * states
            for k in reversed(range(len(sources))):
                adjoints[k, free] = factors.solve((sources[k] + explicit @ adjoints[k + 1])[free])
            means = np.stack([(1 - theta) * old + theta * new for old, new in pairwise(states)])
            return -np.asarray(self.energy_gradient(log_a, adjoints[:-1].T, means.T))

        return _Forward(self.sampling @ states.ravel() - self.observed, states, pull_back)

    def _sampling(self, points: np.ndarray) -> sp.csr_array:
        """The matrix from the nodal values at all the times to the values at `points`."""
        nodes, weights = fem.Interpolant(self.mesh, ((1, 1),)).stencils(points[:, :2])[0]
        row_starts = np.arange(0, nodes.size + 1, 3)
        shape = len(points), len(self.initial)
        in_space = sp.csr_array((weights.ravel(), nodes.ravel(), row_starts), shape)
        t = points[:, 2] if self.evolves else np.ones(len(points))
        hats = [np.interp(t, self.times, unit) for unit in np.eye(len(self.times))]
        return sp.hstack([sp.diags_array(hat) @ in_space for hat in hats], "csr")

    def _at(self, log_a: np.ndarray, points: np.ndarray) -> np.ndarray:
        """u and a at `points`, (n, 2), for this coefficient."""
        a = np.exp(RegularGridInterpolator((self.axis, self.axis), log_a)(points[:, :2]))
        u = self._sampling(points) @ self._forward(log_a).states.ravel()
        return np.c_[u, a]


def _sine_transform(z: np.ndarray) -> np.ndarray:
    return dstn(z, type=1, norm="ortho")


def _coons(values: np.ndarray) -> np.ndarray:
    """The transfinite interpolant of a square array's four edges."""
    ends = np.linspace([1, 0], [0, 1], len(values))
    rows, columns = values[[0, -1]], values[:, [0, -1]]
    return ends @ rows + columns @ ends.T - ends @ rows[:, [0, -1]] @ ends.T
