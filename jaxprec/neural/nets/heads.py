"""Which of a network's weights each time level of a window has for itself (Algorithm 3)."""

from collections import Counter
from collections.abc import Callable

import jax
from flax import nnx

from jaxprec.tracing import last_used, program_of

Function = Callable[[nnx.State], jax.Array]


def last_layers(function: Function, params: nnx.State, outputs: int) -> tuple[bool, ...]:
    """For each leaf of `params`, whether it is in a layer that feeds no other. Each branch has one.

    A layer with no more weights than the network has `outputs` only scales them, and is passed over.
    """
    layers = _layers(params)
    sizes = Counter[object]()
    for layer, leaf in zip(layers, jax.tree.leaves(params), strict=True):
        sizes[layer] += leaf.size
    program = program_of(function, params)
    sources = {id(variable): {layer} for variable, layer in zip(program.invars, layers, strict=True)}
    unused = set(sources)  # weights, and what is made of weights alone
    hidden = set()
    for equation in program.eqns:
        inputs = [id(variable) for variable in equation.invars if id(variable) in sources]
        applied = set().union(*(sources[key] for key in inputs if key in unused))
        fed = set().union(*(sources[key] for key in inputs if key not in unused))
        if any(sizes[layer] > outputs for layer in applied):
            hidden |= fed - applied
        sources |= dict.fromkeys(map(id, equation.outvars), applied | fed)
        if len(equation.invars) == 1 and not fed:
            unused.update(map(id, equation.outvars))
    heads = {layer for layer in layers if layer not in hidden and sizes[layer] > outputs}
    return tuple(layer in heads for layer in layers) if heads else last_read(function, params)


def last_read(function: Function, params: nnx.State) -> tuple[bool, ...]:
    """For each leaf, whether it is in the one layer that is read last."""
    layers = _layers(params)
    last = layers[last_used(function, params)]
    return tuple(layer == last for layer in layers)


def _layers(params: nnx.State) -> list[tuple[object, ...]]:
    """The path to the module that holds each leaf."""
    paths = (path for path, _ in jax.tree.leaves_with_path(params))
    return [tuple(key for key in path if isinstance(key, jax.tree_util.DictKey))[:-1] for path in paths]
