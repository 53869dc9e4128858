"""Microbenchmarks of the sparse triangular solve: `python -m benchmarks.triangular`."""
