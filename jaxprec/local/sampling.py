"""Points at the same place in many cells: the geometry there, and the values and gradients of functions."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from jaxprec import native
from jaxprec.elements import Element, Lagrange
from jaxprec.elements.lagrange import hessians
from jaxprec.local.blend import Support, Weights
from jaxprec.local.patches import CellPatches, box_of
from jaxprec.memory import Budget
from jaxprec.mesh import Mesh

IN_CACHE = 512  # points whose features are computed at once

Overlap = tuple[np.ndarray, np.ndarray]
"""A patch's cells among a sample's, and its window at their corners."""


class Sample:
    """The reference points `xi` (q, d), with `weights`, in each of the ascending `cells` (k,).

    Given a `side`, they lie on that facet. Arrays end in the axes (k, q), or (k, 1) if constant in a cell. A
    jet is a value and its derivative along each axis, (1 + d, components, k, q). With `has_hessians`, the d²
    second derivatives follow.

    Attributes:
        x: the points, (d, k, q).
        weights: those of an integral, (k, q).
        h: the size of the cell.
        normal: on facets, (d, k, q).
    """

    def __init__(
        self,
        mesh: Mesh,
        cells: np.ndarray,
        xi: np.ndarray,
        weights: np.ndarray,
        side: int | None = None,
        budget: Budget | None = None,
        has_hessians: bool = False,
    ) -> None:
        self.cells, self.xi, self._budget = cells, xi, budget or Budget(0)
        values, gradients = mesh.element.tabulate(xi)
        # From a node of the facet, so that a facet in the plane x = c has points with exactly that x.
        origin = mesh.geometry[cells, values.mean(axis=0).argmax()]
        offsets = (mesh.geometry[cells] - origin[:, None]).transpose(2, 0, 1)
        self.x = np.ascontiguousarray(
            origin.T[..., None] + offsets @ np.where(abs(values) < 1e-14, 0, values).T
        )
        gradients = gradients[:1] if (gradients == gradients[0]).all() else gradients
        self._inverse, volumes = _inverted(np.tensordot(gradients, offsets, (1, 2)).transpose(2, 1, 3, 0))
        self.weights, self.h, self.normal = volumes * weights, volumes ** (1 / mesh.dim), None
        if side is not None:
            normal = np.tensordot(mesh.reference_cell.normals[side], self._inverse, 1)
            stretch = np.linalg.norm(normal, axis=0)
            self.normal, self.weights = normal / stretch, self.weights * stretch
        self._metric, self._bending = mesh.reference_cell.metric, None
        if has_hessians:  # ∂²xᵢ / ∂ξ∂ξ, (d, d², k, q)
            second = hessians(mesh.element, xi).reshape(len(xi), offsets.shape[-1], -1)
            self._bending = np.einsum("ikn,qna->iakq", offsets, second)
        self._linear = Lagrange(mesh.reference_cell, 1)
        self._bases: dict[Element, np.ndarray] = {}
        self._box = box_of(mesh, cells)
        self._overlaps: dict[Support, Overlap | None] = {}
        self._features: dict[Support, np.ndarray] = {}

    @property
    def metric(self) -> np.ndarray:
        """The cell's metric tensor, (d, d, k, q)."""
        return np.einsum("ai...,ab,bj...->ij...", self._inverse, self._metric, self._inverse)

    def basis(self, element: Element) -> np.ndarray:
        """The jets of an element's basis in the reference cell, (1 + d, nodes, q)."""
        if element not in self._bases:
            values, gradients = element.tabulate(self.xi)
            second = () if self._bending is None else hessians(element, self.xi).T
            self._bases[element] = np.concatenate([values.T[None], gradients.T, *second]).copy()
        return self._bases[element]

    def interpolate(
        self, element: Element, nodal: np.ndarray, rows: np.ndarray | slice = np.s_[:]
    ) -> np.ndarray:
        """The jet of the finite-element function with the values `nodal` (components, k, nodes)."""
        jet = nodal @ self.basis(element)[:, None]
        inverse = self._inverse[:, :, rows]
        first, second = np.split(jet[1:], [len(inverse)])
        first[:] = sum(row[:, None] * part for row, part in zip(inverse, first, strict=True))
        if self._bending is not None:
            own = second - np.einsum("iakq,ickq->ackq", self._bending[:, :, rows], first)
            second[:] = np.einsum("abkq,ackq->bckq", _squared(inverse), own)
        return jet

    def pulled_back(self, flux: np.ndarray, rows: slice = np.s_[:]) -> np.ndarray:
        """What multiplies a jet (1 + d, ..., k, q), restated for the jet in the reference cell."""
        inverse = self._inverse[:, :, rows]
        first, second = np.split(flux[1:], [len(inverse)])
        if self._bending is not None:
            second = np.einsum("abkq,b...kq->a...kq", _squared(inverse), second)
            first = first - np.einsum("iakq,a...kq->i...kq", self._bending[:, :, rows], second)
        parts = [sum(a * b for a, b in zip(row, first, strict=True)) for row in inverse]
        return np.stack([flux[0], *parts, *second])

    def tested(self, element: Element, flux: np.ndarray) -> np.ndarray:
        """The integral of `flux` times the jet of each basis function, (components, k, nodes)."""
        weighted = self.pulled_back(flux) * self.weights
        return (weighted @ self.basis(element).swapaxes(1, 2)[:, None]).sum(axis=0)

    def jets(self, functions: Sequence[Weights], sizes: Sequence[int]) -> list[np.ndarray]:
        """For each field, the jets of all the `functions`, (1 + d, functions, components, k, q)."""
        dim, *shape = self.x.shape
        width = 1 + dim + dim**2 * (self._bending is not None)
        jets = [np.zeros((width, len(functions), size, *shape)) for size in sizes]
        patches = dict.fromkeys(patch for function in functions for patch in function)
        if new := [patch for patch in patches if patch not in self._overlaps]:
            self._overlaps |= self._overlaps_of(new)
        for patch in patches:
            if (overlap := self._overlaps[patch]) is None:
                continue
            zero = 0 * next(function[patch] for function in functions if patch in function)
            weights = np.hstack([function.get(patch, zero) for function in functions])
            if not self._add_natively(patch, weights, *overlap, jets[patch.field]):
                rows, window = overlap[0], self.interpolate(self._linear, overlap[1][None], overlap[0])
                own = self._local_jets(patch, weights, rows).reshape(
                    width, len(functions), -1, *window.shape[2:]
                )
                jets[patch.field][..., rows, :] += _product(window[:, None], own, dim)
        return jets

    def _overlaps_of(self, patches: Sequence[Support]) -> dict[Support, Overlap | None]:
        found: dict[Support, Overlap | None] = dict.fromkeys(patches)
        low, high = np.stack([patch.box for patch in patches], axis=1)
        is_sampled = np.zeros(len(patches[0].cover.corners), bool)
        is_sampled[self.cells] = True
        for patch in compress(patches, ((low <= self._box[1]) & (self._box[0] <= high)).all(axis=1)):
            if len(inside := np.flatnonzero(is_sampled[patch.cells])):
                found[patch] = np.searchsorted(self.cells, patch.cells[inside]), patch.window[inside]
        return found

    def _add_natively(
        self, patch: Support, weights: np.ndarray, rows: np.ndarray, window: np.ndarray, jets: np.ndarray
    ) -> bool:
        """By native/patches.cc, if that can: it knows smooth patches, and first derivatives."""
        if isinstance(patch, CellPatches) or self._bending is not None or not native.has_routines():
            return False
        basis, linear = patch.features, self.basis(self._linear)
        sizes = np.array(
            [*self.x.shape[1:], self._inverse.shape[-1], linear.shape[1], len(rows), *weights.shape], np.int64
        )
        own = rows, basis.degrees, window, basis.centre, basis.axes, weights
        given = map(np.ascontiguousarray, (sizes, self.x, self._inverse, linear, jets, *own))
        return not native.routine("jaxprec_add_patch", len(self.x), *given)

    def _local_jets(self, patch: Support, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of one patch's polynomial without its window, in some of the cells."""
        if isinstance(patch, CellPatches):
            nodal = weights.T.reshape(-1, *patch.local.shape)[
                :, np.searchsorted(patch.cells, self.cells[rows])
            ]
            return self.interpolate(patch.cover.space.element, nodal, rows)
        heads, x = patch.features.derivatives @ weights, self.x[:, rows].reshape(len(self.x), -1)
        if self._bending is not None:
            heads = np.concatenate([heads, *patch.features.derivatives[1:, None] @ heads[1:]])
        heads = heads.swapaxes(1, 2).reshape(-1, len(weights))
        if patch not in self._features and self._budget.grants(x.shape[1] * len(weights)):
            self._features[patch] = patch.features(x)
        if patch in self._features:
            return heads @ self._features[patch]
        parts = np.array_split(x, 1 + x.shape[1] // IN_CACHE, axis=1)
        return np.hstack([heads @ patch.features(part) for part in parts])


def _product(window: np.ndarray, own: np.ndarray, dim: int) -> np.ndarray:
    """Leibniz's rule for two jets. It overwrites `own`."""
    mixed = window[1 : 1 + dim, None] * own[1 : 1 + dim] if len(own) > 1 + dim else None
    own[1:] *= window[0]
    own[1:] += window[1:] * own[0]
    own[0] *= window[0]
    if mixed is not None:
        own[1 + dim :] += (mixed + mixed.swapaxes(0, 1)).reshape(-1, *own.shape[1:])
    return own


def _inverted(jacobians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From dx_i / dξ_j, (d, d, ...), to dξ_i / dx_j and the determinant's size. LAPACK is slow on so many."""
    columns = jacobians.swapaxes(0, 1)
    if len(columns) == 3:
        adjugate = np.array([np.cross(columns[k - 2], columns[k - 1], axis=0) for k in range(3)])
    elif len(columns) == 2:
        adjugate = np.array([[columns[1, 1], -columns[1, 0]], [-columns[0, 1], columns[0, 0]]])
    else:
        adjugate = np.ones(jacobians.shape)
    determinants = (adjugate[0] * columns[0]).sum(axis=0)
    return np.ascontiguousarray(adjugate / determinants), abs(determinants)


def _squared(inverse: np.ndarray) -> np.ndarray:
    """The Kronecker square (d², d², k, q), which does to second derivatives what `inverse` does to first."""
    return (inverse[:, None, :, None] * inverse[:, None]).reshape(len(inverse) ** 2, -1, *inverse.shape[2:])
