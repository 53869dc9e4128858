"""What the seed of `solve` does to the user's network."""

import warnings

from flax import nnx

from jaxprec.core import Method
from jaxprec.core.method import Chain
from jaxprec.methods.auto import Auto
from jaxprec.methods.least_squares import LeastSquares
from jaxprec.methods.march import March
from jaxprec.methods.newton import Newton
from jaxprec.methods.objective import nested
from jaxprec.methods.refit import Refit
from jaxprec.methods.train import Train
from jaxprec.nets import MLP, LocalMLPs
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
    is_used = any(_samples(part, is_second_order) for part in nested(method))
    if not is_used and not (isinstance(net, LocalMLPs) and not net.outputs):
        warnings.warn(UNUSED.format(seed), RuntimeWarning, stacklevel=3)
    return net


def _samples(method: Method, is_second_order: bool) -> bool:
    """Whether the method itself may draw random numbers. `is_second_order` says whether `Auto` does."""
    if isinstance(method, Auto) or (isinstance(method, March) and method.inner is None):
        return is_second_order
    if isinstance(method, Train):
        return method.batch is not None
    return not isinstance(method, Chain | LeastSquares | March | Newton | Refit)
