"""An arg's pytree as JSON and plain arrays, for a solution file."""

from collections import namedtuple

import jax
import numpy as np
from jax.tree_util import DictKey, GetAttrKey

from jaxprec.system.data import PerCell, PerNode, is_mesh_data
from jaxprec.typing import Arrays, PyTree

LEAVES = {"array": np.asarray, "PerCell": PerCell, "PerNode": PerNode}


def described(tree: PyTree, key: str, arrays: Arrays) -> list[PyTree]:
    """A pytree as `[kind, content]`. Its leaves are added to `arrays`, under names that start with `key`.

    A leaf's content is its name in `arrays`. Any other node's is a list of `[label, description]`.
    """
    if is_mesh_data(tree):
        arrays[key] = np.asarray(tree.values)
        return [type(tree).__name__, key]
    children, structure = jax.tree.flatten_with_path(tree, lambda node: node is not tree)
    if children and jax.tree_util.treedef_is_leaf(structure):
        arrays[key] = np.asarray(tree)
        return ["array", key]
    entries = [path[0] for path, _ in children]
    content = []
    for k, (_, child) in enumerate(children):
        content.append([_label(entries[k], k), described(child, f"{key}/{k}", arrays)])
    if isinstance(tree, dict):
        return ["dict", content]
    has_attributes = entries and isinstance(entries[0], GetAttrKey)
    return ["record" if has_attributes else "tuple", content]


def restored(description: list[PyTree], arrays: Arrays) -> PyTree:
    """The inverse of `described`. A file holds no classes, so the user's own become named tuples."""
    kind, content = description
    if kind in LEAVES:
        return LEAVES[kind](arrays[content])  # type: ignore[operator]
    children = {}
    for label, child in content:
        key = tuple(label) if isinstance(label, list) else label  # JSON turns a tuple into a list
        children[key] = restored(child, arrays)
    if kind == "record":
        return namedtuple("Record", map(str, children), rename=True)(*children.values())
    return children if kind == "dict" else tuple(children.values())


def _label(path_entry: object, position: int) -> object:
    """A child's key in a dict, its name as an attribute, or else its position."""
    if isinstance(path_entry, DictKey):
        return path_entry.key
    if isinstance(path_entry, GetAttrKey):
        return path_entry.name
    return position
