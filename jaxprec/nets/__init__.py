"""Networks from one scaled point (d,) to the solution's components, in Flax NNX."""

from jaxprec.nets.fourier import Fourier
from jaxprec.nets.mlp import MLP
from jaxprec.nets.model import Model, Scaling

__all__ = ["MLP", "Fourier", "Model", "Scaling"]
