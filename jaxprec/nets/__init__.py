"""Networks from one scaled point (d,) to the solution's components, in Flax NNX, and polynomial patches."""

from jaxprec.nets.coefficient import Coefficient
from jaxprec.nets.fourier import Fourier
from jaxprec.nets.local_mlps import LocalMLPs
from jaxprec.nets.local_model import LocalModel
from jaxprec.nets.mlp import MLP
from jaxprec.nets.model import Model, Scaling
from jaxprec.nets.separable import Separable
from jaxprec.nets.stack import Networks

__all__ = [
    "MLP",
    "Coefficient",
    "Fourier",
    "LocalMLPs",
    "LocalModel",
    "Model",
    "Networks",
    "Scaling",
    "Separable",
]
