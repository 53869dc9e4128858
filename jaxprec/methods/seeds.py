"""What the seed of `solve` does to the user's network."""

import warnings

from flax import nnx

from jaxprec.core import Method
from jaxprec.core.method import Chain, nested
from jaxprec.methods.auto import Auto
from jaxprec.methods.collocation import ByCollocation
from jaxprec.methods.march import March
from jaxprec.neural.least_squares import LeastSquares
from jaxprec.neural.nets import MLP, LocalMLPs
from jaxprec.neural.objective import WithObjective
from jaxprec.neural.refit import Refit
from jaxprec.neural.train import Train
from jaxprec.neural.trainer import Trainer
from jaxprec.nonlinear.newton import Newton
from jaxprec.system import System

UNUSED = (
    "seed={} changes nothing: the network has its weights already, and the method draws no samples. Give the "
    "seed to the network when you make it, as in jp.MLP(2, 1, seed=...) or nnx.Rngs(seed)."
)


def seeded(net: nnx.Module, seed: int, method: Method, system: System, is_nodal: bool) -> nnx.Module:
    """An untrained `MLP` with no seed of its own, drawn from `seed`. Any other network as it is."""
    if type(net) is MLP and (net.is_drawn_from(0) or net.is_drawn_from(seed)):
        return net.redrawn(seed)
    is_second_order = is_nodal and (isinstance(net, LocalMLPs) or not system.is_time_dependent)
    draws_samples = any(_draws_samples(part, is_second_order) for part in nested(method))
    draws_weights = isinstance(net, LocalMLPs) and not net.outputs
    if not (draws_samples or draws_weights):
        warnings.warn(UNUSED.format(seed), RuntimeWarning, stacklevel=4)
    return net


def _draws_samples(method: Method, is_second_order: bool) -> bool:
    """Whether the method itself may draw random numbers. `is_second_order` says whether `Auto` does."""
    if isinstance(method, ByCollocation) or (isinstance(method, March) and method.has_stages):
        return True
    if isinstance(method, Auto | Trainer) or (isinstance(method, March) and method.inner is None):
        return is_second_order
    if isinstance(method, Train):
        return method.batch is not None
    return not isinstance(method, Chain | WithObjective | LeastSquares | March | Newton | Refit)
