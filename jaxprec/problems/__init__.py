"""The problems of the PINNacle suite, as the paper solves them and as we do."""

from pathlib import Path

from jaxprec.problems import burgers, chaotic, flow, heat, inverse, poisson, wave
from jaxprec.problems.case import Case, Recipe
from jaxprec.problems.recipes import RECIPES


def cases(data: Path | None = None) -> dict[str, Case]:
    """Every case by name, in the paper's order. `data` is a folder of PINNacle's files."""
    listed = [
        *burgers.CASES,
        *poisson.CASES,
        poisson.multiscale(data),
        *heat.CASES,
        *flow.CASES,
        *wave.CASES,
        *chaotic.CASES,
        *inverse.cases(data),
    ]
    return {case.name: case for case in listed}


__all__ = ["RECIPES", "Case", "Recipe", "cases"]
