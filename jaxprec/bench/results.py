"""The result files: `<out>/<case>/<recipe>/seed<k>/result.json`."""

import json
from pathlib import Path

import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.typing import Header, Numbers

VERSION = 1
NAME = "result.json"

Result = Header


def errors(predicted: Numbers, reference: np.ndarray) -> dict[str, float]:
    """The paper's three measures, pooled over all points and components."""
    difference = np.asarray(predicted, float) - reference
    return {
        "l2re": float(np.linalg.norm(difference) / np.linalg.norm(reference)),
        "l1re": float(np.abs(difference).sum() / np.abs(reference).sum()),
        "mse": float(np.mean(difference**2)),
    }


def folder(out: Path, case: str, recipe: str, seed: int) -> Path:
    return out / case / recipe / f"seed{seed}"


def write(place: Path, result: Result) -> None:
    with files.writing(place / NAME, overwrite=True) as draft:
        draft.write_text(json.dumps({"version": VERSION} | result, indent=1), encoding="utf-8")


def read(place: Path) -> Result:
    try:
        result = json.loads((place / NAME).read_bytes())
        version = result["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{place / NAME} is not a jaxprec result, or is damaged: {error}") from error
    if version != VERSION:
        raise InputError(
            f"{place / NAME} has format version {version}, and this jaxprec reads {VERSION}. Upgrade it."
        )
    return result


def read_all(out: Path) -> list[Result]:
    runs = [read(path.parent) for path in sorted(out.glob(f"*/*/seed*/{NAME}"))]
    if not runs:
        raise InputError(f"{out} holds no results. Make some with `run`, or name their folder with --out.")
    return runs
