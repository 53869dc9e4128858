"""Writes the measurements as JSON, as Markdown tables and as a plot."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

Results = dict[str, Any]
NAMES = {
    "cpu": "cpu",
    "cpu1": "cpu, one thread",
    "cuda": "cuda",
    "cuda_loop": "cuda, in a loop",
    "xla": "xla",
    "mkl": "MKL",
    "superlu": "SuperLU",
    "scipy": "spsolve_triangular",
    "scipy_as_is": "spsolve_triangular, default arguments",
    "cusparse": "cuSPARSE",
    "cusparse_loop": "cuSPARSE, queued",
    "dense": "dense product",
}
COMPARISONS = [  # ours, the peers of which the faster counts, and the number of right-hand sides
    *((ours, (peer,), 1) for peer in ("mkl", "superlu") for ours in ("cpu", "cpu1")),
    *((ours, ("mkl", "superlu"), k) for k in (16, 256) for ours in ("cpu", "cpu1")),
    ("xla", ("scipy",), 1),
    ("xla", ("scipy",), 16),
    ("xla", ("scipy_as_is",), 1),
    *(("cuda_loop", ("cusparse_loop",), k) for k in (1, 16, 256)),
    *(("cuda", (peer,), k) for peer in ("cusparse", "dense") for k in (1, 16, 256)),
]


def as_json(results: Results) -> str:
    """Four digits, and a line for each row."""
    short = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    return re.sub(r'(\{"transposed"|"float\d\d"|"cases")', r"\n\1", json.dumps(short)) + "\n"


def rows(results: Results) -> Iterator[dict[str, Any]]:
    """Every row with its case's record, and in `best` each contender's time in its best variant."""
    for name, case in results["cases"].items():
        for dtype, record in case.items():
            for row in record["rows"]:
                ranked = sorted(row["seconds"].items(), key=lambda item: -item[1])
                best = {variant.partition("/")[0]: seconds for variant, seconds in ranked}
                label = f"{name}, {dtype}{', transposed' * row['transposed']}"
                yield record | row | {"case": name, "dtype": dtype, "best": best, "label": label}


def speedups(results: Results) -> Iterator[tuple[str, str, int, list[tuple[float, dict[str, Any]]]]]:
    for ours, peers, k in COMPARISONS:
        found = [row for row in rows(results) if row["columns"] == k and ours in row["best"]]
        ran = [peer for peer in peers if any(peer in row["best"] for row in found)]
        ratios = [
            (min(row["best"][peer] for peer in ran) / row["best"][ours], row)
            for row in found
            if ran and row["best"].keys() >= set(ran)
        ]
        if ratios:
            yield (
                NAMES[ours],
                "faster of " * (len(ran) > 1) + " and ".join(map(NAMES.__getitem__, ran)),
                k,
                ratios,
            )


def summary(results: Results) -> str:
    machine = dict(results["machine"])
    machine["memory bandwidth"] = f"{machine.pop('bytes_per_second') / 1e9:.0f} GB/s"
    header = ["Backend", "Against", "Right-hand sides", "Times faster (geometric mean)", "Worst"]
    header, lines = [*header, "On the held-out cases", "Worst"], []
    for ours, peer, k, ratios in speedups(results):
        line = [ours, peer, k]
        for held_out in (False, True):
            part = [(ratio, row["label"]) for ratio, row in ratios if row["held_out"] == held_out]
            line += (
                [f"{geometric_mean(r for r, _ in part):.2f}", "{:.2f} ({})".format(*min(part))]
                if part
                else ["", ""]
            )
        lines.append(line)
    cases = [record["set_up"] for case in results["cases"].values() for record in case.values()]
    set_up = {
        name: [c[name]["seconds"] / c["spilu"]["seconds"] for c in cases]
        for name in cases[0]
        if name != "spilu"
    }
    return (
        "# Sparse triangular solves\n\n"
        + "".join(f"- {key}: {value or 'not installed'}\n" for key, value in machine.items())
        + "\n"
        + table(header, lines)
        + table(
            ["Backend", "Set-up over spilu's time (geometric mean)", "Worst"],
            (
                [name, f"{geometric_mean(ratios):.2f}", f"{max(ratios):.2f}"]
                for name, ratios in set_up.items()
            ),
        )
    )


def details(results: Results) -> str:
    every = list(rows(results))
    ours, peer = ("cuda_loop", "cusparse") if "gpu" in results["machine"] else ("cpu", "mkl")
    header = ["Case", "Type", "Unknowns", "Entries", "Stored bytes per entry"]
    header += [f"{name}, ns and peak bytes per entry" for name in every[0]["set_up"]]
    header += [f"{NAMES[peer]}'s analysis for one direction, ns per entry"]
    set_up = []
    for row in {(row["case"], row["dtype"]): row for row in reversed(every)}.values():
        entries, analysis = row["entries"], min(row["analysis"].values(), default=None)
        line = [row["case"], row["dtype"], row["unknowns"], entries, f"{row['bytes'] / entries:.1f}"]
        line += [
            f"{c['seconds'] / entries * 1e9:.0f}, {(c['peak_bytes'] or 0) / entries:.0f}"
            for c in row["set_up"].values()
        ]
        set_up.insert(0, [*line, f"{analysis / entries * 1e9:.0f}" if analysis else ""])

    names = [name for name in NAMES if any(name in row["best"] for row in every)]
    solves = [
        [row["label"], row["columns"]]
        + [f"{row['best'][name] * 1e3:.4g}" if name in row["best"] else "" for name in names]
        + [f"{(rate := traffic(row) / row['best'][ours]) / 1e9:.1f}"]
        + [f"{rate / results['machine']['bytes_per_second']:.0%}", f"{row['error']:.0e}"]
        for row in every
    ]
    return (
        "## Set-up\n\n"
        + table(header, set_up)
        + "## Solves\n\nMilliseconds for both triangles. GB/s counts the factors as stored, "
        + f"b and x, once each, over the time of {NAMES[ours]}. "
        + "The last column is the largest difference of any contender from SuperLU.\n\n"
        + table(
            ["Case", "Columns", *map(NAMES.__getitem__, names), "GB/s", "Of bandwidth", "Difference"], solves
        )
    )


def traffic(row: dict[str, Any]) -> int:
    size = 4 if row["dtype"] == "float32" else 8
    return row["bytes"] + 2 * row["unknowns"] * row["columns"] * size


def table(header: list[str], lines: Iterable[list[Any]]) -> str:
    return (
        "".join(
            "| " + " | ".join(map(str, line)) + " |\n" for line in (header, ["---"] * len(header), *lines)
        )
        + "\n"
    )


def plot(results: Results, path: Path) -> None:
    """A panel for each comparison: a dot for each row, by case."""
    panels = [p for p in speedups(results) if p[0] != NAMES["cpu1"] and p[1] != NAMES["scipy_as_is"]]
    figure, cases = Figure(figsize=(2 + 2.3 * len(panels), 4.5), layout="constrained"), list(results["cases"])
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (ours, peer, k, ratios) in zip(grid, panels, strict=True):
        for dtype in ("float32", "float64"):
            dots = [(ratio, cases.index(row["case"])) for ratio, row in ratios if row["dtype"] == dtype]
            axes.scatter(*zip(*dots, strict=True), s=14, label=dtype)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.axvline(
            geometric_mean(r for r, _ in ratios), color="gray", linestyle="--", label="geometric mean"
        )
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_title(f"{ours}, {k} right-hand side{'s' * (k > 1)}\n{peer}", fontsize=9)
    grid[0].set_yticks(range(len(cases)), cases)
    grid[0].invert_yaxis()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.supxlabel(
        f"times faster than the peer, on {results['machine'].get('gpu', results['machine']['processor'])}"
    )
    figure.savefig(path, dpi=90)
