"""An arg's pytree as JSON and plain arrays."""

from collections import namedtuple

import jax
import numpy as np
from jax.tree_util import DictKey, GetAttrKey

from jaxprec.system.data import PerCell, PerNode, is_data
from jaxprec.typing import Arrays, PyTree

LEAVES = {"array": np.asarray, "PerCell": PerCell, "PerNode": PerNode}


def described(tree: PyTree, key: str, arrays: Arrays) -> list[PyTree]:
    """Its kind and its parts. The leaves are added to `arrays`, under names that start with `key`."""
    children, structure = jax.tree.flatten_with_path(tree, lambda node: node is not tree)
    if is_data(tree) or (children and jax.tree_util.treedef_is_leaf(structure)):
        arrays[key] = np.asarray(tree.values if is_data(tree) else tree)
        return [type(tree).__name__ if is_data(tree) else "array", key]
    parts, steps = [], [path[0] for path, _ in children]
    for k, (step, (_, child)) in enumerate(zip(steps, children, strict=True)):
        label = step.key if isinstance(step, DictKey) else step.name if isinstance(step, GetAttrKey) else k
        parts.append([label, described(child, f"{key}/{k}", arrays)])
    has_attributes = steps and isinstance(steps[0], GetAttrKey)
    return ["dict" if isinstance(tree, dict) else "record" if has_attributes else "tuple", parts]


def restored(description: list[PyTree], arrays: Arrays) -> PyTree:
    """The inverse of `described`. A file holds no classes, so the user's own become named tuples."""
    kind, content = description
    if kind in LEAVES:
        return LEAVES[kind](arrays[content])  # type: ignore[operator]
    parts = {
        tuple(label) if isinstance(label, list) else label: restored(own, arrays) for label, own in content
    }
    if kind == "record":
        return namedtuple("Record", map(str, parts), rename=True)(*parts.values())
    return parts if kind == "dict" else tuple(parts.values())
