"""Run the published benchmarks by Direct() and by the default solve, and rewrite the docs' table."""

import argparse
import importlib
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import jax

import jaxprec as jp
from benchmarks.validation import CASES, Case

PAGE = Path(__file__).parents[2] / "docs/accuracy.md"
HEAD = (
    "| Case | Quantity | Published | Allowed | `Direct()` | Off by | Default | Off by "
    "| Unknowns | s | s, default |"
)


def rows(name: str, case: Case) -> Iterator[str]:
    """One for each quantity. A value outside what is allowed is bold."""
    script = importlib.import_module(f"benchmarks.validation.{name}")
    found, seconds = [], []
    for arguments in [(jp.Direct(),), ()] if case.has_default else [()]:
        jax.clear_caches()
        started = perf_counter()
        solution, values = script.run(*arguments)
        found.append([float(value) for value in values])
        seconds.append(f"{perf_counter() - started:.1f}")
    blank = [""] * (not case.has_default)
    label, cost = (
        f"[{case.title}](../benchmarks/validation/{name}.py)",
        [len(solution.points), *seconds, *blank],
    )
    for k, (quantity, published) in enumerate(script.PUBLISHED.items()):
        results = [cell for own in found for cell in _judged(own[k], published, case.allowed[k])]
        allowed = f"{case.allowed[k]:g}" if case.allowed[k] else ""
        cells = label, quantity, published, allowed, *results, *blank, *blank, *cost
        yield f"| {' | '.join(map(str, cells))} |"
        label, cost = "", [""] * 3


def _judged(value: float, published: str, allowed: float | None) -> tuple[str, str]:
    if allowed is None:
        low, high = map(float, published.split(" to "))
        return f"{value:.4f}", "inside" if low <= value <= high else "**outside**"
    error = abs(value / float(published) - 1)
    digits = min(max(sum(map(str.isdigit, published.lstrip("-0."))), 5), 9)
    return f"{value:#.{digits}g}", f"{error:.1e}" if error <= allowed else f"**{error:.1e}**"


def rewritten(page: str, name: str, new: list[str]) -> str:
    """The page with these rows for one case, and with the other cases' as they were."""
    before, table = page.split(HEAD + "\n")
    table, after = table.split("\n\n", 1)
    stored: dict[str, list[str]] = {}
    for row in table.splitlines()[1:]:
        if row.startswith("| ["):
            own = stored[Path(row.split("](")[1].split(")")[0]).stem] = []
        own.append(row)
    body = [row for case in CASES for row in (stored | {name: new}).get(case, [])]
    return before + "\n".join([HEAD, "|---" * (HEAD.count("|") - 1) + "|", *body]) + "\n\n" + after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    names = parser.parse_args().names or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    jax.config.update("jax_enable_x64", True)
    for name in names:
        print(*(new := list(rows(name, CASES[name]))), sep="\n", flush=True)
        PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8"), name, new), encoding="utf-8")


if __name__ == "__main__":
    main()
