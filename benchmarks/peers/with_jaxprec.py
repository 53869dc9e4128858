"""Our side of the race."""

from pathlib import Path

from jaxprec import problems
from jaxprec.bench.run import Job


def history(name: str, seed: int, out: Path) -> list[dict[str, float]]:
    """A case's tuned recipe, unless `out` has it. A process that has run it keeps its sparse analyses."""
    job = Job(problems.cases()[name], "tuned", 1.0, None, out)
    return job.result(seed, force=False)["history"]
