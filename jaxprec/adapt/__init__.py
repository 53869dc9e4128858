"""Estimating the error against the PDE's solution, and refining the degree and the mesh to a tolerance."""
