"""Meshes made by bending a box, which need no mesh generator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import jaxprec as jp
from jaxprec.elements import Lagrange


def mapped(box: jp.Mesh, mapping: Callable[..., tuple[np.ndarray, ...]], **names: str) -> jp.Mesh:
    """The image under `mapping(x, y, ...)`, with curved cells, and with sides renamed as `new="old"`."""
    between = Lagrange(box.reference_cell, 2).nodes[box.cells.shape[1] :]
    midpoints = box.element.tabulate(between)[0] @ box.geometry
    points, midpoints = (np.stack(mapping(*np.moveaxis(x, -1, 0)), axis=-1) for x in (box.points, midpoints))
    boundaries = {new: box.boundaries[old] for new, old in names.items()}
    return replace(box, points=points, midpoints=midpoints, boundaries=boundaries)


def ring(across: np.ndarray, around: np.ndarray, *z: np.ndarray) -> tuple[np.ndarray, ...]:
    """From the unit square to the quarter between the ellipses of semi-axes (2, 1) and (3.25, 2.75)."""
    angle = np.pi / 2 * around
    return (2 + 1.25 * across) * np.cos(angle), (1 + 1.75 * across) * np.sin(angle), *z
