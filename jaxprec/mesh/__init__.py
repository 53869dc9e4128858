"""Meshes and tensor grids, with named boundaries and regions."""

from jaxprec.mesh.grid import Grid
from jaxprec.mesh.mesh import Mesh, SpaceTimeMesh
from jaxprec.mesh.names import Where

__all__ = ["Grid", "Mesh", "SpaceTimeMesh", "Where"]
