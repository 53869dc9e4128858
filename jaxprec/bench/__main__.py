"""The command line of the benchmarks."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from jaxprec import problems
from jaxprec.bench import report, results, studies
from jaxprec.bench.inverse import InverseJob
from jaxprec.bench.run import Job
from jaxprec.errors import InputError, JaxprecError
from jaxprec.problems.published import PUBLISHED
from jaxprec.studies import ablation, conditioning


def main(arguments: Sequence[str] | None = None) -> int:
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
    rows = [["case", "paper's L2RE", "problem"]]
    for name, case in problems.cases().items():
        published = "" if case.stand_in else f"{PUBLISHED[name]['l2re'].paper:.2e}"
        rows.append([name, published, case.title + " (stand-in coefficient)" * case.stand_in])
    print(report.aligned(rows))
    return 0


def _run(options: argparse.Namespace) -> int:
    if options.seeds < 1 or not 0 < options.shorten <= 1:
        raise InputError("--seeds must be 1 or more, and --shorten above 0 and at most 1.")
    known = problems.cases(_data(options))
    names = list(dict.fromkeys(name.lower() for name in options.cases))
    for name in set(names) - {"all", *known}:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, n=1))
        raise InputError(f"There is no case {name!r}.{hint} The cases are {', '.join(known)}, or all.")
    done, failed = [], []
    for name in known if "all" in names else names:
        job = (InverseJob if known[name].inverse else Job)(
            known[name], options.recipe, options.shorten, options.data, options.out
        )
        try:
            for seed in range(options.seeds):
                done.append(job.result(seed, force=options.force))
        except Exception as error:  # one failing case must not stop the rest
            cause = error if isinstance(error, JaxprecError) else traceback.format_exc()
            print(f"{name} failed: {cause}", file=sys.stderr)
            failed.append(name)
    if done:
        print(report.text(done))
        print(f"Solutions and plots are in {options.out}.")
    if failed:
        print(f"Failed: {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed else 0


def _report(options: argparse.Namespace) -> int:
    found = results.read_all(options.out)
    print(report.text(found))
    print("Wrote", ", ".join(map(str, report.write(found, options.out))))
    return 0


def _conditioning(options: argparse.Namespace) -> int:
    studies.run(conditioning.study(options.full), options.out)
    return 0


def _ablation(options: argparse.Namespace) -> int:
    studies.run(ablation.study(options.full, _data(options)), options.out)
    return 0


def _data(options: argparse.Namespace) -> Path | None:
    if options.data and not options.data.is_dir():
        raise InputError(f"--data needs the folder of PINNacle's files, and {options.data} is none.")
    return options.data


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m jaxprec.bench", description="The PINNacle benchmarks.")
    commands = parser.add_subparsers(required=True, metavar="{list,run,report,conditioning,ablation}")
    commands.add_parser("list", help="name the cases").set_defaults(command=_list)
    run = commands.add_parser("run", help="solve and score cases")
    run.set_defaults(command=_run)
    run.add_argument("cases", nargs="+", metavar="case", help="a name from `list`, or all")
    run.add_argument("--recipe", choices=problems.RECIPES, default="tuned", help="default: tuned")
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
    for command in (sweeps, tolerances):
        command.add_argument("--full", action="store_true", help="train as the paper does, which needs a GPU")
    for command in (run, summary, sweeps, tolerances):
        command.add_argument("--out", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")
    return parser


if __name__ == "__main__":
    sys.exit(main())
