"""A file's cell data and point data, carried over to the cells and vertices of its mesh."""

from typing import Any

import numpy as np

from jaxprec.mesh.groups import Contents


def of_cells(raw: Contents, dim: int, cell_of: np.ndarray) -> dict[str, np.ndarray]:
    """A mesh's `cell_data`, from the elements of dimension `dim`, which became the cells `cell_of` (k, j)."""
    places = [k for k, block in enumerate(raw.blocks) if block.dim == dim and len(block.data)]
    ends = np.cumsum([len(raw.blocks[k].data) for k in places])
    cells_by_block = dict(zip(places, np.split(cell_of, ends[:-1]), strict=True))
    count = cell_of.max() + 1
    data = {}
    for name, arrays in raw.cell_data.items():
        given = [k for k in places if k < len(arrays) and _has_rows(arrays[k], len(cells_by_block[k]))]
        if given:
            values = np.concatenate([_squeezed(arrays[k]) for k in given])
            cells = np.concatenate([cells_by_block[k] for k in given])
            data[name] = _scattered(values, cells, count)
    return data


def of_vertices(raw: Contents, vertices: np.ndarray) -> dict[str, np.ndarray]:
    """A mesh's `point_data`, from the nodes that became its `vertices`."""
    return {
        name: _squeezed(values)[vertices]
        for name, values in raw.point_data.items()
        if _has_rows(values, len(raw.points))
    }


def _scattered(values: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
    """A row for each of `count` cells, from the `values` (k, ...) of elements cut into `cells` (k, j).

    Where a cell is listed several times, the first with a value counts. A cell without any gets NaN.
    """
    has_value = ~np.isnan(values).reshape(len(values), -1).all(axis=1)
    known_cells, first = np.unique(cells[has_value], return_index=True)
    known_values = values[has_value][first // cells.shape[1]]
    if len(known_cells) == count:
        return known_values
    padded = np.full((count, *values.shape[1:]), np.nan)
    padded[known_cells] = known_values
    return padded


def _has_rows(values: Any, count: int) -> bool:
    """Whether `values` are real numbers in `count` rows."""
    return np.shape(values)[:1] == (count,) and np.asarray(values).dtype.kind in "biuf"


def _squeezed(values: Any) -> np.ndarray:
    """The `values` with shape (n,) in place of (n, 1), as files hold a number as a vector of one."""
    return np.squeeze(values, 1) if np.shape(values)[1:] == (1,) else np.asarray(values)
