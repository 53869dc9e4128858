"""The cases and the recipes that the commands know: the suite's, and those in a user's Python files."""

import re
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from jaxprec import problems
from jaxprec.errors import InputError
from jaxprec.problems import Case
from jaxprec.problems.recipes import RecipeMaker

NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]*")  # a name that is safe for a folder on any file system


@dataclass(frozen=True)
class Catalogue:
    """The known cases and recipes, each by its name."""

    cases: dict[str, Case]
    recipes: dict[str, RecipeMaker]

    @classmethod
    def of(cls, data: Path | None, paths: Sequence[Path]) -> "Catalogue":
        """The suite's, and those of the files at `paths`. Each is run, and defines `CASES` or `RECIPES`."""
        catalogue = cls(problems.cases(data), dict(problems.RECIPES))
        for path in paths:
            defined = runpy.run_path(str(path))
            cases = defined.get("CASES", [])
            recipes = defined.get("RECIPES", {})
            are_cases = isinstance(cases, Sequence) and all(isinstance(case, Case) for case in cases)
            are_recipes = isinstance(recipes, Mapping) and all(map(callable, recipes.values()))
            if not (are_cases and are_recipes and (cases or recipes)):
                raise InputError(
                    f"{path} must define CASES, a list of Case, or RECIPES, a dict from a label to a "
                    "function that takes a Case and returns a Recipe."
                )
            for case in cases:
                _add(catalogue.cases, case.name, case, path)
            for label, maker in recipes.items():
                _add(catalogue.recipes, label, maker, path)
        return catalogue

    def chosen(self, names: Sequence[str]) -> list[Case]:
        """The cases that some names stand for, of which one may be "all"."""
        wanted = [_checked_name(name.lower(), [*self.cases, "all"], "case") for name in names]
        if "all" in wanted:
            return list(self.cases.values())
        return [self.cases[name] for name in dict.fromkeys(wanted)]

    def label(self, name: str) -> str:
        """A recipe's name, checked."""
        return _checked_name(name, list(self.recipes), "recipe")


def _add(known: dict[str, Any], name: str, entry: object, path: Path) -> None:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise InputError(f"{path}: the name {name!r} must be of small letters, digits and any of _ . + -")
    if name in (*known, "all"):
        raise InputError(f"{path}: the name {name!r} is taken. Choose another.")
    known[name] = entry


def _checked_name(name: str, names: list[str], kind: str) -> str:
    if name not in names:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, names, n=1))
        raise InputError(
            f"There is no {kind} {name!r}.{hint} Choose from {', '.join(names)}, or add --with FILE."
        )
    return name
