"""Time integration, and reading a stepped solution between its time levels."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from scipy.interpolate import BarycentricInterpolator
from scipy.linalg import eigh
from scipy.sparse import sparray
from scipy.sparse.linalg import splu

LEVELS = 6

State = TypeVar("State")


def sample(
    states: Iterator[State], times: np.ndarray, probe: Callable[[State, np.ndarray], np.ndarray]
) -> np.ndarray:
    """The solution (n, components) at n points, by a polynomial through the nearest time levels.

    Args:
        states: the state at the levels 0, 1, 2 and so on, without end. None is kept.
        times: the time of each point, in steps.
        probe: maps a state and the indices of some points to the values there.
    """
    first = np.maximum(np.floor(times).astype(int) + 1 - LEVELS // 2, 0)
    weights = BarycentricInterpolator(np.arange(LEVELS), np.eye(LEVELS), rng=0)(times - first)
    indices, terms = [], []
    for level, state in zip(range(first.max() + LEVELS), states, strict=False):
        near = np.flatnonzero((first <= level) & (level < first + LEVELS))
        if near.size:
            indices.append(near)
            terms.append(weights[near, level - first[near], None] * probe(state, near))
    values = np.zeros((len(times), terms[0].shape[1]))
    np.add.at(values, np.concatenate(indices), np.concatenate(terms))
    return values


def etdrk4(
    rates: np.ndarray, forcing: Callable[[np.ndarray, float], np.ndarray], u: np.ndarray, dt: float
) -> Iterator[np.ndarray]:
    """The levels of u' = rates u + forcing(u, t) by Cox and Matthews' scheme."""
    z = dt * rates
    p1, p2, p3 = _phi(z)
    decay, half_decay, kick = np.exp(z), np.exp(z / 2), dt / 2 * _phi(z / 2)[0]
    w1, w2, w4 = dt * (p1 - 3 * p2 + 4 * p3), dt * (2 * p2 - 4 * p3), dt * (4 * p3 - p2)
    t = 0.0
    while True:
        yield u
        k1, midway = forcing(u, t), half_decay * u
        k2 = forcing(a := midway + kick * k1, t + dt / 2)
        k3 = forcing(midway + kick * k2, t + dt / 2)
        k4 = forcing(half_decay * a + kick * (2 * k3 - k1), t + dt)
        u, t = decay * u + w1 * k1 + w2 * (k2 + k3) + w4 * k4, t + dt


def _phi(z: np.ndarray) -> np.ndarray:
    """φ1, φ2 and φ3 of real z, as means over a circle around it, where the formulas do not cancel."""
    total, count = np.zeros((3, *z.shape)), 12
    for angle in np.pi * (np.arange(count) + 0.5) / count:
        w = z + np.exp(1j * angle)
        p1 = np.expm1(w) / w
        p2 = (p1 - 1) / w
        total += np.real([p1, p2, (p2 - 0.5) / w])
    return total / count


def decay_modes(
    stiffness: sparray, mass: sparray, load: np.ndarray, shift: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce M u' + K u = g(t) load to uncoupled equations, on a Krylov space of (K + shift M)⁻¹ M.

    Returns rates (count,) and shapes (unknowns, count): u = shapes @ q, where q' + rates q = g(t).
    """
    shifted = (stiffness + shift * mass).tocsc()
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    basis, right = np.zeros((count, len(load))), load
    for i in range(count):
        v = factors.solve(right)
        for _ in range(2):
            v -= basis[:i] @ (mass @ v) @ basis[:i]
        basis[i] = v / np.sqrt(v @ (mass @ v))
        right = mass @ basis[i]
    rates, vectors = eigh(basis @ (stiffness @ basis.T))
    return rates, basis.T @ (vectors * (basis @ load @ vectors))
