"""Eigenvalues and modes of a pair of systems."""

from jaxprec.eigen.modes import eigenmodes

__all__ = ["eigenmodes"]
