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
    header = {name: getattr(net, name) for name in ("inputs", "outputs", "width", "depth", "activation")}
    if net.features is not None:
        header["features"] = {
            "shape": net.features.frequencies.get_value().shape,
            "hidden": net.features.hidden,
        }
    return header


def built_in(header: Header) -> PyTree:
    """The network that `settings` has described, with placeholders for its variables."""
    if "separable" in header:
        return Separable(*map(built_in, header["separable"]))
    features = header.get("features")
    if features:
        header = header | {"features": Fourier(np.zeros(features["shape"]), features["hidden"])}
    return MLP(**header)


def name_of(path: tuple[object, ...]) -> str:
    """A variable's name: the attributes that lead to it, whatever wraps its value."""
    return "/".join(["net", *(str(key.key) for key in path if isinstance(key, jax.tree_util.DictKey))])


def by_name(variables: PyTree) -> dict[str, Numbers]:
    """The variables by their names. Random keys are left out: a network is a function of the point alone."""
    leaves = jax.tree.leaves_with_path(variables)
    return {name_of(p): x for p, x in leaves if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)}
