"""Polynomials on patches of a mesh, as the host fits them, in float64."""
