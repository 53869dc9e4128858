"""Published benchmarks. Each is a script with its `PUBLISHED` values, and a `run` that computes them."""

from typing import NamedTuple


class Case(NamedTuple):
    title: str
    allowed: tuple[float | None, ...]  # the relative error of each quantity; None for a published interval
    has_default: bool = True


CASES = {
    "nafems_t3": Case("NAFEMS T3", (1e-2,)),
    "nafems_t4": Case("NAFEMS T4", (1e-2,)),
    "nafems_le1": Case("NAFEMS LE1", (1e-2, 1e-10)),
    "nafems_le10": Case("NAFEMS LE10", (2e-2,)),
    "cook": Case("Cook's membrane", (1e-2, 1e-10)),
    "l_shape": Case("L-shape", (1e-6,), has_default=False),
    "de_vahl_davis": Case("Heated cavity", (1e-2,) * 4),
    "botella_peyret": Case("Driven cavity", (1e-3,) * 3),
    "schafer_turek": Case("Schäfer-Turek 2D-1", (1e-4, 1e-2, 1e-3)),
    "vortex_street": Case("Schäfer-Turek 2D-2", (None,) * 3, has_default=False),
}
