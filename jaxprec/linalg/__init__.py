"""Sparse products, triangular solves and preconditioners that work under jit, vmap, grad and jvp."""

from jaxprec.linalg.complete import lu
from jaxprec.linalg.diagonal import identity, jacobi
from jaxprec.linalg.factory import PreconditionerFactory, Preconditioning, as_factory
from jaxprec.linalg.incomplete import ilu
from jaxprec.linalg.matrices import to_scipy
from jaxprec.linalg.multigrid import amg
from jaxprec.linalg.preconditioner import Preconditioner, solve_on_host
from jaxprec.linalg.product import Sparse, sparse
from jaxprec.linalg.schwarz import schwarz
from jaxprec.linalg.traced import spsolve
from jaxprec.linalg.triangle import triangular

__all__ = [
    "Preconditioner",
    "PreconditionerFactory",
    "Preconditioning",
    "Sparse",
    "amg",
    "as_factory",
    "identity",
    "ilu",
    "jacobi",
    "lu",
    "schwarz",
    "solve_on_host",
    "sparse",
    "spsolve",
    "to_scipy",
    "triangular",
]
