"""Our side of the race."""

from pathlib import Path

from jaxprec import problems
from jaxprec.bench.run import Job


def history(name: str, seed: int, out: Path) -> list[dict[str, float]]:
    """The error against time of a case's tuned recipe, which is run unless `out` has its result.

    Call it in a new process, or it reuses an earlier seed's sparse analyses and seems faster.
    """
    job = Job(problems.cases()[name], "tuned", 1.0, None, out)
    return job.result(seed, force=False)["history"]
