"""What a Solution holds, which is all that storing, drawing and exporting one need."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from jaxprec.functions import FieldFunction, Interpolant
from jaxprec.solution.report import Report
from jaxprec.system import DofMap, Range
from jaxprec.system.field import Values


@dataclass(frozen=True, eq=False, repr=False)
class Contents(ABC):
    report: Report
    times: np.ndarray | None
    function: FieldFunction
    dofs: DofMap
    interpolant: Interpolant | None
    args: Values
    ranges: dict[str, Range]
    nodal: np.ndarray | None = None  # the values (N,) that a steady network had in its training

    @abstractmethod
    def by_name(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each field at the points, (n, components), and then each one that was recovered."""
