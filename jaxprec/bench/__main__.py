"""The command line of the benchmarks."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from jaxprec.bench import report, results, studies
from jaxprec.bench.catalogue import Catalogue
from jaxprec.bench.inverse import InverseJob
from jaxprec.bench.run import Job
from jaxprec.errors import InputError, JaxprecError
from jaxprec.problems.published import PUBLISHED
from jaxprec.studies import ablation, conditioning


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        return options.command(options)
    except (JaxprecError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return 130


def _list(options: argparse.Namespace) -> int:
    catalogue = Catalogue.of(None, options.files)
    rows = [["case", "paper's L2RE", "problem"]]
    for name, case in catalogue.cases.items():
        published = f"{PUBLISHED[name]['l2re'].paper:.2e}" if name in PUBLISHED and not case.stand_in else ""
        rows.append([name, published, case.title + " (stand-in coefficient)" * case.stand_in])
    print(report.aligned(rows))
    print("\nRecipes:", ", ".join(catalogue.recipes))
    return 0


def _run(options: argparse.Namespace) -> int:
    if options.seeds < 1 or not 0 < options.shorten <= 1:
        raise InputError("--seeds must be 1 or more, and --shorten above 0 and at most 1.")
    catalogue = Catalogue.of(_data(options), options.files)
    label = catalogue.label(options.recipe)
    done = []
    failed = []
    for case in catalogue.chosen(options.cases):
        kind = InverseJob if case.inverse else Job
        job = kind(case, label, options.shorten, options.data, options.out, catalogue.recipes)
        try:
            for seed in range(options.seeds):
                done.append(job.result(seed, force=options.force))
        except Exception as error:  # one failing case must not stop the rest
            cause = error if isinstance(error, JaxprecError) else traceback.format_exc()
            print(f"{case.name} failed: {cause}", file=sys.stderr)
            failed.append(case.name)
    if done:
        print(report.text(done))
        print(f"Solutions and plots are in {options.out}.")
    if failed:
        print(f"Failed: {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed else 0


def _report(options: argparse.Namespace) -> int:
    runs = results.read_all(options.out)
    print(report.text(runs))
    print("Wrote", ", ".join(map(str, report.write(runs, options.out))))
    return 0


def _conditioning(options: argparse.Namespace) -> int:
    studies.run(conditioning.study(options.full), options.out)
    return 0


def _ablation(options: argparse.Namespace) -> int:
    studies.run(ablation.study(options.full, _data(options)), options.out)
    return 0


def _data(options: argparse.Namespace) -> Path | None:
    """The folder that --data names, checked."""
    if options.data and not options.data.is_dir():
        raise InputError(f"--data needs the folder of PINNacle's files, and {options.data} is none.")
    return options.data


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m jaxprec.bench", description="The PINNacle benchmarks.")
    commands = parser.add_subparsers(required=True, metavar="{list,run,report,conditioning,ablation}")
    listing = commands.add_parser("list", help="name the cases and the recipes")
    listing.set_defaults(command=_list)
    run = commands.add_parser("run", help="solve and score cases")
    run.set_defaults(command=_run)
    run.add_argument("cases", nargs="+", metavar="case", help="a name from `list`, or all")
    run.add_argument("--recipe", default="tuned", help="a label from `list`; default: tuned")
    run.add_argument("--seeds", type=int, default=1, metavar="N", help="how many runs of each case")
    run.add_argument("--data", type=Path, metavar="DIR", help="also score on PINNacle's files in this folder")
    run.add_argument(
        "--shorten", type=float, default=1.0, metavar="SHARE", help="take this share of the training steps"
    )
    run.add_argument(
        "--force", action="store_true", help="run again what is done, and keep the old results aside"
    )
    summary = commands.add_parser(
        "report", help="tabulate the results, and write them as HTML, Markdown and CSV"
    )
    summary.set_defaults(command=_report)
    sweeps = commands.add_parser("conditioning", help="the condition number against a PINN's error")
    sweeps.set_defaults(command=_conditioning)
    tolerances = commands.add_parser("ablation", help="the Poisson cases at each drop tolerance")
    tolerances.set_defaults(command=_ablation)
    tolerances.add_argument(
        "--data", type=Path, metavar="DIR", help="take poisson2d-ms's tables from PINNacle's files"
    )
    for command in (listing, run):
        command.add_argument(
            "--with",
            dest="files",
            action="append",
            type=Path,
            default=[],
            metavar="FILE",
            help="add the CASES and RECIPES of this Python file",
        )
    for command in (sweeps, tolerances):
        command.add_argument("--full", action="store_true", help="train as the paper does, which needs a GPU")
    for command in (run, summary, sweeps, tolerances):
        command.add_argument("--out", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")
    return parser


if __name__ == "__main__":
    sys.exit(main())
