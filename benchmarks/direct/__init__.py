"""`jp.spsolve` beside other sparse direct solvers: `python -m benchmarks.direct`."""
