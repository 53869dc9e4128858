"""The three Navier-Stokes cases, by Taylor-Hood elements of high degree on graded rectangles."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
from numpy import pi, sin
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import roots_legendre

from benchmarks.references.case import Case
from benchmarks.references.stepping import sample
from benchmarks.references.tensor import Axis, probes, product

VISCOSITY = 0.01
PENALTY = 1e-8  # div w = -PENALTY p: without zeros on the diagonal, the factors need no pivoting

# For the orders 1 to 3: the weights of the new level and of the earlier ones in a backward difference,
# and those of the earlier ones in an extrapolation.
BACKWARD = [(1.0, [1.0], [1]), (3 / 2, [2, -1 / 2], [2, -1]), (11 / 6, [3, -3 / 2, 1 / 3], [3, -3, 1])]


class Flow:
    """The discrete equations, on the rectangles where `fluid(x, y)`. A state is u, v and p end to end.

    The velocity is given on the whole boundary, except that the right side is a free outlet if `outlet`.
    Without an outlet, the penalty gives p a mean of zero.
    """

    def __init__(
        self,
        breaks: tuple[np.ndarray, np.ndarray],
        degree: int,
        outlet: bool,
        fluid: Callable[[np.ndarray, np.ndarray], np.ndarray | bool] = lambda x, y: True,
    ) -> None:
        rule = roots_legendre(3 * degree // 2 + 1)
        self.axes = [Axis(b, degree) for b in breaks]
        self.pressure_axes = [Axis(b, degree - 1) for b in breaks]
        self.x, self.y = (a.ravel() for a in np.meshgrid(*(axis.nodes for axis in self.axes), indexing="ij"))
        (x, wx), (y, wy) = (axis.quadrature(rule) for axis in self.axes)
        weights = (np.outer(wx, wy) * fluid(x[:, None], y)).ravel()
        (bx, dx), (by, dy) = (axis.tabulate(rule) for axis in self.axes)
        self.values, self.gradients = product(bx, by), (product(dx, by), product(bx, dy))
        self.tests = (self.values.T * weights).tocsr()
        pressures = product(*(axis.tabulate(rule)[0] for axis in self.pressure_axes))

        viscous = VISCOSITY * sum((d.T * weights) @ d for d in self.gradients)
        gx, gy = (-(d.T * weights) @ pressures for d in self.gradients)
        slack = -PENALTY * (pressures.T * weights) @ pressures
        self.stokes = sparse.block_array([[viscous, None, gx], [None, viscous, gy], [gx.T, gy.T, slack]])
        self.mass = self._on_velocity(sparse.block_diag([self.tests @ self.values] * 2))

        held = abs(self.values).T @ (weights == 0) > 0
        held |= (self.x == 0) | (self.y == 0) | (self.y == self.y.max())
        if not outlet:
            held |= self.x == self.x.max()
        self.free = np.r_[~held, ~held, abs(pressures).T @ weights > 0]

    def state(self, u: np.ndarray | float = 0.0, v: np.ndarray | float = 0.0) -> np.ndarray:
        """The state with this velocity at the nodes, and no pressure."""
        velocity = np.concatenate(np.broadcast_arrays(u, v, self.x)[:2])
        return np.pad(velocity, (0, len(self.free) - len(velocity)))

    def convection(self, state: np.ndarray) -> np.ndarray:
        """The weak form of (w . grad) w."""
        w, (wx, wy) = self._velocity(state)
        return self.state(*(self.tests @ (w[:, :1] * wx + w[:, 1:] * wy)).T)

    def jacobian(self, state: np.ndarray) -> sparse.csr_array:
        """The derivative of `convection`."""
        w, gradient = self._velocity(state)
        transport = self.tests @ sum(d * w[:, [i]] for i, d in enumerate(self.gradients))
        shear = [[self.tests @ (self.values * along[:, [i]]) for along in gradient] for i in range(2)]
        return self._on_velocity(sparse.block_diag([transport] * 2) + sparse.block_array(shear))

    def factor(self, matrix: sparse.sparray) -> SuperLU:
        """The factors of the rows and columns that are not held."""
        block = matrix.tocsr()[self.free][:, self.free].tocsc()
        return splu(block, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def probes(self, points: np.ndarray) -> list[sparse.csr_array]:
        """The matrices that take a state to u, to v and to p at `points`."""
        velocity, pressure = (
            probes(x.at(points[:, 0]), y.at(points[:, 1])) for x, y in (self.axes, self.pressure_axes)
        )
        rows = sparse.block_diag([velocity, velocity, pressure], format="csr")
        return [rows[i * len(points) : (i + 1) * len(points)] for i in range(3)]

    def _velocity(self, state: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        w = state[: 2 * len(self.x)].reshape(2, -1).T
        return self.values @ w, [d @ w for d in self.gradients]

    def _on_velocity(self, matrix: sparse.sparray) -> sparse.csr_array:
        padded = sparse.csr_array(matrix)
        padded.resize(self.stokes.shape)
        return padded


def steady(flow: Flow, state: np.ndarray, points: np.ndarray) -> np.ndarray:
    """u, v and p at `points`, by Newton's method from a `state` that holds the boundary values."""
    for _ in range(30):
        residual = flow.stokes @ state + flow.convection(state)
        step = flow.factor(flow.stokes + flow.jacobian(state)).solve(residual[flow.free])
        state[flow.free] -= step
        if np.linalg.norm(step) < 1e-7 * np.linalg.norm(state):
            return np.transpose([probe @ state for probe in flow.probes(points)])
    raise RuntimeError("Newton's method did not converge.")


def cavity(points: np.ndarray, degree: int) -> np.ndarray:
    """NS2d-C, with p = 0 at the origin."""
    breaks = _graded(0, 1, 8, (4, 4)), _graded(0, 1, 8, (2, 4))
    flow = Flow(breaks, degree, outlet=False)
    lid = flow.state(u=4 * flow.x * (1 - flow.x) * (flow.y == 1))
    values = steady(flow, lid, np.vstack([[0, 0], points]))
    return values[1:] - [0, 0, values[0, 2]]


def backward_step(points: np.ndarray, degree: int) -> np.ndarray:
    """NS2d-CG."""
    x = np.union1d(_graded(0, 2, 4, (1, 6)), _graded(2, 4, 6, (6, 2)))
    y = np.union1d(_graded(0, 1, 4, (2, 6)), _graded(1, 2, 3, (6, 1)))
    flow = Flow((x, y), degree, outlet=True, fluid=_beside_step)
    return steady(flow, flow.state(u=4 * flow.y * (1 - flow.y) * (flow.x == 0) * (flow.y < 1)), points)


def pulsed_channel(points: np.ndarray, resolution: tuple[int, float]) -> np.ndarray:
    """NS2d-LT, by third-order backward differences with the convection extrapolated."""
    degree, dt = resolution
    flow = Flow((_graded(0, 2, 10, (3, 1)), _graded(0, 1, 8, (2, 2))), degree, outlet=True)
    inflow = flow.state(u=sin(pi * flow.y) * (flow.x == 0))
    force = flow.mass @ flow.state(v=-sin(pi * flow.x) * sin(pi * flow.y))
    matrices = [flow.stokes + new / dt * flow.mass for new, _, _ in BACKWARD]
    schemes = [(flow.factor(matrix), matrix @ inflow) for matrix in matrices]

    def levels() -> Iterator[np.ndarray]:  # from t = dt, since the pressure jumps at t = 0
        states, convections = [flow.state()], [flow.state()]
        for t in count(dt, dt):
            (_, past, ahead), (factors, lift) = BACKWARD[len(states) - 1], schemes[len(states) - 1]
            pulse = sin(pi * t) + sin(3 * pi * t) + sin(5 * pi * t)
            load = sin(pi * t) * force + flow.mass @ np.dot(past, states) / dt - np.dot(ahead, convections)
            state = pulse * inflow
            state[flow.free] = factors.solve((load - pulse * lift)[flow.free])
            states, convections = [state, *states[:2]], [flow.convection(state), *convections[:2]]
            yield state

    rows = flow.probes(points)
    return sample(levels(), points[:, 2] / dt - 1, lambda w, near: np.transpose([r[near] @ w for r in rows]))


def _beside_step(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x > 2) | (y < 1)


def _graded(low: float, high: float, pieces: int, layers: tuple[int, int]) -> np.ndarray:
    """Even intervals, of which the first and the last are cut into layers that shrink towards the ends."""
    left, right = ((high - low) / pieces * 0.3 ** np.arange(1, n + 1) for n in layers)
    return np.sort(np.r_[np.linspace(low, high, pieces + 1), low + left, high - right])


CASES = {
    "ns2d-c": Case([(0, 1), (0, 1)], cavity, (7, 8)),
    "ns2d-cg": Case([(0, 4), (0, 2)], backward_step, (4, 5), lambda points: _beside_step(*points.T)),
    "ns2d-lt": Case([(0, 2), (0, 1), (0, 5)], pulsed_channel, ((4, 1.25e-3), (5, 8e-4))),
}
