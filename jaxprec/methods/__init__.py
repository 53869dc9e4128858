"""The algorithms: each is a `Method`, and some nest others."""

from jaxprec.methods.auto import Auto
from jaxprec.methods.direct import Direct
from jaxprec.methods.family import Family
from jaxprec.methods.gauss_newton import GaussNewton
from jaxprec.methods.least_squares import LeastSquares
from jaxprec.methods.march import March
from jaxprec.methods.newton import Newton
from jaxprec.methods.refit import Refit
from jaxprec.methods.train import Train

__all__ = ["Auto", "Direct", "Family", "GaussNewton", "LeastSquares", "March", "Newton", "Refit", "Train"]
