"""Converged solutions of the benchmark cases, computed without jaxprec's assemblers."""
