"""A solution whose values may be traced, as `differentiable` returns it: a Solution that is a pytree."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import jax

from jaxprec.functions import Differentiable
from jaxprec.solution.complex_valued import ComplexSolution
from jaxprec.solution.solution import Solution
from jaxprec.system.at import Values
from jaxprec.system.complex_valued import recast
from jaxprec.typing import PyTree


class _AsPytree:
    """Makes a Solution a pytree of its function's arrays and its changed args. A template holds the rest."""

    _template: Solution
    _leaves: tuple[PyTree, ...]

    def tree_flatten(self) -> tuple[tuple[PyTree, ...], Solution]:
        return self._leaves, self._template

    @classmethod
    def tree_unflatten(cls, template: Solution, leaves: tuple[PyTree, ...]) -> Self:
        values, moved, changes = leaves
        nodes, points = moved or (None, None)
        function = Differentiable(values, template.interpolant, nodes, points)
        solution = recast(cls, replace(template, function=function, args=template.args | changes))
        vars(solution).update(_template=template, _leaves=tuple(leaves))
        return solution

    def __repr__(self) -> str:
        return f"Solution of {', '.join(self._template.fields)}, differentiable in its args"


@jax.tree_util.register_pytree_node_class
class _Real(_AsPytree, Solution):
    pass


@jax.tree_util.register_pytree_node_class
class _Complex(_AsPytree, ComplexSolution):
    pass


def traced(template: Solution, values: jax.Array, moved: PyTree, changes: Values) -> Solution:
    """The solution `template`, with the `values` (levels, N) that it has after these `changes` of its args.

    `moved` is None, or a `Differentiable`'s nodes and points.
    """
    kind = _Complex if template.dofs.are_parts else _Real
    return kind.tree_unflatten(template, (values, moved, changes))
