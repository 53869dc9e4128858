"""Running a study: `<out>/<study>-<label>/` gets a file for each measurement, the tables and a picture."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

from jaxprec import files
from jaxprec.bench import report, results
from jaxprec.studies.study import Study


def run(study: Study, out: Path) -> None:
    """Take the measurements that are not there yet, and show them all."""
    folder = out / f"{study.name}-{study.label}"
    title = f"{study.name}, {study.label}"
    rows = []
    for k, (name, job) in enumerate(study.jobs.items(), 1):
        if not (folder / name / results.NAME).exists():
            print(f"{title}: {name} ({k} of {len(study.jobs)}) ...", file=sys.stderr, flush=True)
            results.write(folder / name, job())
        rows.append(results.read(folder / name))
    tables = study.tables(rows)
    figure = study.figure(rows)
    figure.suptitle(title)
    figure.savefig(folder / "figure.png", dpi=80)
    plt.close(figure)
    with files.writing(folder / "report.md", overwrite=True) as draft:
        page = report.markdown(f"{study.name.capitalize()}, {study.label}", study.note, tables)
        draft.write_text(page + "\n![The plots](figure.png)\n", encoding="utf-8")
    sections = [f"{heading}\n{report.aligned(table)}" for heading, table in tables.items()]
    print(study.note, *sections, sep="\n\n")
    print(f"\nThe tables and the picture are in {folder}.")
