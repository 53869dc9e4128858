"""What the user's functions compute from the time, on the way to their results.

A switch or a pulse shows there at its full size, however small its share in the equations.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal

from jaxprec.frozen import Frozen
from jaxprec.kernels import over_rows
from jaxprec.mesh.locate import nearest
from jaxprec.powers import LINEAR_IN_FIRST, PRODUCTS, SUMS
from jaxprec.system import At, System
from jaxprec.system.args import current
from jaxprec.system.data import PointArgs
from jaxprec.tracing import evaluated, parts_of
from jaxprec.typing import PyTree

POINTS = 8  # in the domain
TIMES = 512  # in one call

ARITHMETIC = (PRODUCTS | SUMS | LINEAR_IN_FIRST | {"select_n", "convert_element_type"}) - {"div"}
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class Samples(NamedTuple):
    """The signals at some times. Each array has a first axis over those, and then one over some points.

    Attributes:
        switches: a number that changes only where a comparison, a rounding or an index does.
        signs: one that changes only where a difference such as t − t₀ does its sign, as amid a pulse.
        curves: (times, points, k) the results of the other nonlinear operations.
    """

    switches: np.ndarray
    signs: np.ndarray
    curves: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Signals:
    """Those of a system's forms and Dirichlet values. An arg that is `varied` takes the part of the time."""

    forms: list[Frozen]
    values: list[Frozen]
    points: np.ndarray
    args: PointArgs
    data: PyTree  # the args' on the mesh, at the points
    varied: str | None = field(metadata={"static": True})

    @classmethod
    def of(cls, system: System, varied: str | None = None) -> Signals:
        discretisation, interpolant = system.discretisation, system.interpolant
        assert discretisation is not None and interpolant is not None
        forms = [form.frozen for form in discretisation.forms if varied or form.depends_on_time()]
        given = [condition.value for condition in discretisation.constraints.prescribed]
        values: PyTree = [own.value for own in given if isinstance(own.value, Frozen)]
        mesh = interpolant.mesh
        points = mesh.geometry[np.random.default_rng(0).integers(len(mesh.cells), size=POINTS)].mean(axis=1)
        args, data = PointArgs.split(current(system.args), lambda: nearest(mesh, points))
        return cls(forms, values, points, args, data, varied)

    def at(self, times: np.ndarray) -> Samples:
        return Samples(*map(np.nan_to_num, over_rows(self, [times], TIMES)))

    def __call__(self, time: jax.Array) -> tuple[jax.Array, ...]:
        return jax.vmap(self._at_point, (None, 0, 0))(time, self.points, self.data)

    def _at_point(self, variable: jax.Array, x: PyTree, data: PyTree) -> tuple[jax.Array, ...]:
        args = self.args.at(x, data) | ({self.varied: variable} if self.varied else {})
        time = jnp.ones(()) if self.varied else variable
        calls: list[tuple[Frozen, PyTree]] = [(value, (args, x, time)) for value in self.values]
        for form in self.forms:
            *fields, at = form.example
            assert isinstance(at, At)
            calls.append((form, (*fields, replace(at, x=x, t=time, _args=args))))
        found: dict[str, list[jax.Array]] = {name: [] for name in Samples._fields}
        for function, arguments in calls:
            leaves = jax.tree.leaves(arguments)
            program = function.promoted(*arguments)
            origins = [_Origin(is_timed=leaf is variable) for leaf in leaves]
            for name, signal in _signals(program.program, program.constants, program.cast(leaves), origins):
                found[name].append(signal.ravel().astype(float))
        curves = jnp.array([_mixed([curve]) for curve in found["curves"]])
        return _mixed(found["switches"]), _mixed(found["signs"]), curves


class _Origin(NamedTuple):
    """Whether a value depends on the time, and whether it does so through a curve."""

    is_timed: bool = False
    is_curved: bool = False


def _signals(
    program: Jaxpr, constants: Sequence[Any], inputs: Sequence[Any], origins: Sequence[_Origin]
) -> Iterator[tuple[str, jax.Array]]:
    """Each with the name of its kind in `Samples`."""
    variables = [*program.constvars, *program.invars, *(v for e in program.eqns for v in e.outvars)]
    values = dict(
        zip(variables, evaluated(program.replace(outvars=variables), constants, inputs), strict=True)
    )
    known = dict(zip(program.invars, origins, strict=True))
    for equation in program.eqns:
        sources = [_Origin() if isinstance(v, Literal) else known.get(v, _Origin()) for v in equation.invars]
        if not any(source.is_timed for source in sources):
            continue
        name, is_curved = equation.primitive.name, any(source.is_curved for source in sources)
        operands = [jnp.asarray(v.val) if isinstance(v, Literal) else values[v] for v in equation.invars]
        if name in CALLS:
            found = list(_signals(*parts_of(equation.params[CALLS[name]]), operands, sources))
        elif name == "div" and not sources[1].is_timed:
            found = []
        else:
            found = [own for v in equation.outvars for own in _of_operation(name, operands, values[v])]
        yield from (own for own in found if not (is_curved and own[0] == "signs"))
        is_curved = is_curved or any(kind == "curves" for kind, _ in found)
        known.update(dict.fromkeys(equation.outvars, _Origin(True, is_curved)))


def _of_operation(name: str, operands: list[jax.Array], result: jax.Array) -> list[tuple[str, jax.Array]]:
    if jnp.iscomplexobj(result):
        return [] if name in ARITHMETIC else [("curves", result.real + result.imag)]
    if name in ("sign", "floor", "ceil", "round") or not jnp.issubdtype(result.dtype, jnp.floating):
        return [("switches", result)]
    if name in ("max", "min", "clamp", "abs"):
        return [("switches", result == operand) for operand in operands]
    if name == "rem":
        return [("switches", jnp.round((operands[0] - result) / operands[1]))]
    if name in ("add", "sub"):
        return [("signs", result > 0)]
    return [] if name in ARITHMETIC else [("curves", result)]


def _mixed(signals: list[jax.Array]) -> jax.Array:
    """One number that changes with any of theirs."""
    entries = jnp.concatenate([jnp.zeros(1), *signals])
    return (entries * np.random.default_rng(0).uniform(1, 2, len(entries))).sum()
