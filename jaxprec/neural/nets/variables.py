"""A network's structure and variables as a stored file names them."""

import jax
import numpy as np
from flax import nnx

from jaxprec.neural.nets.fourier import Fourier
from jaxprec.neural.nets.mlp import MLP
from jaxprec.neural.nets.separable import Separable
from jaxprec.typing import Header, Numbers, PyTree


def settings(net: nnx.Module) -> Header | None:
    """What rebuilds a built-in network, up to its variables. None for any other."""
    if type(net) is Separable:
        parts = [settings(net.first), settings(net.second)]
        return {"separable": parts} if all(parts) else None
    if type(net) is not MLP or type(net.features) not in (Fourier, type(None)):
        return None
    found = {name: getattr(net, name) for name in ("inputs", "outputs", "width", "depth", "activation")}
    if net.features is not None:
        found["features"] = {
            "shape": net.features.frequencies.get_value().shape,
            "hidden": net.features.hidden,
        }
    return found


def built_in(given: Header) -> PyTree:
    """The inverse of `settings`."""
    if "separable" in given:
        return Separable(*map(built_in, given["separable"]))
    if features := given.get("features"):
        given = given | {"features": Fourier(np.zeros(features["shape"]), features["hidden"])}
    return MLP(**given)


def name_of(path: tuple[object, ...]) -> str:
    """A variable's name: the attributes that lead to it, whatever wraps its value."""
    return "/".join(["net", *(str(key.key) for key in path if isinstance(key, jax.tree_util.DictKey))])


def by_name(variables: PyTree) -> dict[str, Numbers]:
    """Random keys are left out: a network is a function of the point alone."""
    leaves = jax.tree.leaves_with_path(variables)
    return {name_of(p): x for p, x in leaves if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)}
