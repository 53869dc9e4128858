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
    # For each variable of the program, by its id, the layers that it depends on.
    sources = {id(variable): {layer} for variable, layer in zip(program.invars, layers, strict=True)}
    weights = set(sources)  # with their casts and reshapes. All other variables are activations
    hidden = set()
    for equation in program.eqns:
        inputs = [id(variable) for variable in equation.invars if id(variable) in sources]
        applied = set().union(*(sources[key] for key in inputs if key in weights))
        upstream = set().union(*(sources[key] for key in inputs if key not in weights))
        if any(sizes[layer] > outputs for layer in applied):
            hidden |= upstream - applied
        sources |= dict.fromkeys(map(id, equation.outvars), applied | upstream)
        if len(equation.invars) == 1 and not upstream:
            weights.update(map(id, equation.outvars))
    heads = {layer for layer in layers if layer not in hidden and sizes[layer] > outputs}
    return tuple(layer in heads for layer in layers) if heads else last_read(function, params)


def last_read(function: Function, params: nnx.State) -> tuple[bool, ...]:
    """For each leaf of `params`, whether it is in the one layer that `function` reads last."""
    layers = _layers(params)
    last = layers[last_used(function, params)]
    return tuple(layer == last for layer in layers)


def _layers(params: nnx.State) -> list[tuple[object, ...]]:
    """The path to the module that holds each leaf."""
    layers: list[tuple[object, ...]] = []
    for path, _ in jax.tree.leaves_with_path(params):
        attributes = tuple(key for key in path if isinstance(key, jax.tree_util.DictKey))
        layers.append(attributes[:-1])
    return layers
