"""Networks from one scaled point (d,) to the solution's components, in Flax NNX."""

from jaxprec.neural.nets.coefficient import Coefficient
from jaxprec.neural.nets.fourier import Fourier
from jaxprec.neural.nets.local_mlps import LocalMLPs
from jaxprec.neural.nets.local_model import LocalModel
from jaxprec.neural.nets.mlp import MLP
from jaxprec.neural.nets.model import Model, Scaling
from jaxprec.neural.nets.separable import Separable
from jaxprec.neural.nets.stack import Networks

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
