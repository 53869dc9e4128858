"""What a study consists of."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from jaxprec.typing import Header, Numbers

Row = Header
"""One measurement, in JSON's types."""

Table = list[list[str]]
"""The first row is the heading."""


@dataclass(frozen=True)
class Study:
    """Independent measurements, and how to show them.

    Attributes:
        name: of the command.
        label: the variant, such as "full" or "reduced".
        note: a paragraph on the settings, to go above the tables.
        jobs: by name, the function that takes each measurement.
        tables: from all the measurements to the tables, by title.
        figure: from all the measurements to the picture.
    """

    name: str
    label: str
    note: str
    jobs: dict[str, Callable[[], Row]]
    tables: Callable[[list[Row]], dict[str, Table]]
    figure: Callable[[list[Row]], Figure]


def relative_error(values: Numbers, reference: Numbers) -> float:
    """The relative L2 error."""
    return float(np.linalg.norm(np.ravel(values) - np.ravel(reference)) / np.linalg.norm(reference))
