"""The powers in which some of its inputs enter a traced program, read off its operations.

This proves most forms linear in a millisecond, where a test by differentiation takes a tenth of a second.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, Literal


class Powers(NamedTuple):
    """Bounds on the lowest and the highest power in a polynomial."""

    low: float
    high: float


ZERO = Powers(inf, 0)
CONSTANT = Powers(0, 0)
LINEAR = Powers(1, 1)
UNKNOWN = Powers(0, inf)

PRODUCTS = {"mul", "dot_general"}
SUMS = {"add", "add_any", "sub", "concatenate", "stack", "pad"}
LINEAR_IN_FIRST = {
    *("neg", "div", "reduce_sum", "reshape", "squeeze", "transpose", "broadcast_in_dim", "rev", "copy"),
    *("slice", "dynamic_slice", "split", "unstack"),
}


def powers(program: Jaxpr, given: Sequence[Powers]) -> list[Powers]:
    """The powers of each of the program's results, from those `given` for its inputs."""
    known = dict(zip(program.invars, given, strict=True))

    def powers_of(variable: Any) -> Powers:
        if isinstance(variable, Literal):
            return CONSTANT if np.any(variable.val) else ZERO
        return known.get(variable, CONSTANT)

    for equation in program.eqns:
        operands = list(map(powers_of, equation.invars))
        if equation.primitive.name == "jit":
            inner = equation.params["jaxpr"]
            results = powers(inner if isinstance(inner, Jaxpr) else inner.jaxpr, operands)
        else:
            results = [_result(equation, operands)] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(powers_of, program.outvars))


def _result(equation: Any, operands: list[Powers]) -> Powers:
    """The powers of one primitive operation's result."""
    name = equation.primitive.name
    is_fixed = [operand.high == 0 for operand in operands]
    keeps_fractions = name == "convert_element_type" and equation.params["new_dtype"].kind in "fc"
    if name in PRODUCTS:
        return Powers(sum(factor.low for factor in operands), sum(factor.high for factor in operands))
    if name in SUMS:
        return _summed(operands)
    if name == "select_n" and is_fixed[0]:
        return _summed(operands[1:])
    if (name in LINEAR_IN_FIRST or keeps_fractions) and all(is_fixed[1:]):
        return operands[0]
    return CONSTANT if all(is_fixed) else UNKNOWN


def _summed(terms: Sequence[Powers]) -> Powers:
    return Powers(min(term.low for term in terms), max(term.high for term in terms))
