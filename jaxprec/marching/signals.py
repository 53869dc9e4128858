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
from jaxprec.system.point_args import PointArgs
from jaxprec.tracing import evaluated, parts_of
from jaxprec.typing import PyTree

POINTS = 8  # in the domain, at which the signals are sampled
TIMES_PER_CALL = 512  # of the compiled sampler

ARITHMETIC = (PRODUCTS | SUMS | LINEAR_IN_FIRST | {"select_n", "convert_element_type"}) - {"div"}
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class Samples(NamedTuple):
    """The signals at some times. Each array has a first axis over those, and then one over some points.

    Attributes:
        switches: a number that changes only where a comparison, a rounding or an index does.
        signs: a number that changes only where a difference such as t − t₀ changes its sign, as amid a pulse.
        curves: (times, points, k) the results of the other nonlinear operations.
    """

    switches: np.ndarray
    signs: np.ndarray
    curves: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Signals:
    """The intermediate results of a system's functions, as functions of the time.

    Attributes:
        forms: the traced forms.
        values: the traced Dirichlet values.
        points: (POINTS, d) where they are evaluated.
        args: the system's args.
        data: the values at the points of the args that live on the mesh.
        varied: the name of an arg that takes the part of the time, or None.
    """

    forms: list[Frozen]
    values: list[Frozen]
    points: np.ndarray
    args: PointArgs
    data: PyTree
    varied: str | None = field(metadata={"static": True})

    @classmethod
    def of(cls, system: System, varied: str | None = None) -> Signals:
        discretisation, interpolant = system.discretisation, system.interpolant
        assert discretisation is not None and interpolant is not None
        forms = [form.frozen for form in discretisation.forms if varied or form.depends_on_time()]
        prescribed = [condition.value for condition in discretisation.constraints.prescribed]
        values: PyTree = [given.value for given in prescribed if isinstance(given.value, Frozen)]
        mesh = interpolant.mesh
        cells = np.random.default_rng(0).integers(len(mesh.cells), size=POINTS)
        points = mesh.geometry[cells].mean(axis=1)
        args, data = PointArgs.split(current(system.args), lambda: nearest(mesh, points))
        return cls(forms, values, points, args, data, varied)

    def at(self, times: np.ndarray) -> Samples:
        return Samples(*map(np.nan_to_num, over_rows(self, [times], TIMES_PER_CALL)))

    def __call__(self, time: jax.Array) -> tuple[jax.Array, ...]:
        return jax.vmap(self._at_point, (None, 0, 0))(time, self.points, self.data)

    @property
    def are_polynomial(self) -> bool:
        """Whether the time passes through sums and products alone, which hide no switch and no pulse."""
        by_kind = jax.eval_shape(jax.vmap(self._by_kind, (None, 0, 0)), np.zeros(()), self.points, self.data)
        return not (by_kind["switches"] or by_kind["curves"])

    def _at_point(self, variable: jax.Array, x: PyTree, data: PyTree) -> tuple[jax.Array, ...]:
        by_kind = self._by_kind(variable, x, data)
        curves = jnp.array([_projected([curve]) for curve in by_kind["curves"]])
        return _projected(by_kind["switches"]), _projected(by_kind["signs"]), curves

    def _by_kind(self, variable: jax.Array, x: PyTree, data: PyTree) -> dict[str, list[jax.Array]]:
        """The signals at one point, by the name of their kind in `Samples`."""
        args = self.args.at(x, data) | ({self.varied: variable} if self.varied else {})
        time = jnp.ones(()) if self.varied else variable
        calls: list[tuple[Frozen, PyTree]] = [(value, (args, x, time)) for value in self.values]
        for form in self.forms:
            *fields, at = form.example
            assert isinstance(at, At)
            calls.append((form, (*fields, replace(at, x=x, t=time, _args=args))))
        by_kind: dict[str, list[jax.Array]] = {kind: [] for kind in Samples._fields}
        for function, arguments in calls:
            leaves = jax.tree.leaves(arguments)
            program = function.promoted(*arguments)
            origins = [_Origin(is_timed=leaf is variable) for leaf in leaves]
            for kind, signal in _signals(program.program, program.constants, program.cast(leaves), origins):
                by_kind[kind].append(signal.ravel().astype(float))
        return by_kind


class _Origin(NamedTuple):
    """Whether a value depends on the time, and whether it does so through a curve."""

    is_timed: bool = False
    is_curved: bool = False


def _signals(
    program: Jaxpr, constants: Sequence[Any], inputs: Sequence[Any], origins: Sequence[_Origin]
) -> Iterator[tuple[str, jax.Array]]:
    """A traced program's signals, each with the name of its kind in `Samples`. `origins` are the inputs'."""
    variables = [*program.constvars, *program.invars, *(v for e in program.eqns for v in e.outvars)]
    results = evaluated(program.replace(outvars=variables), constants, inputs)
    values = dict(zip(variables, results, strict=True))
    known = dict(zip(program.invars, origins, strict=True))
    for equation in program.eqns:
        sources = [_Origin() if isinstance(v, Literal) else known.get(v, _Origin()) for v in equation.invars]
        if not any(source.is_timed for source in sources):
            continue
        name = equation.primitive.name
        is_curved = any(source.is_curved for source in sources)
        operands = [jnp.asarray(v.val) if isinstance(v, Literal) else values[v] for v in equation.invars]
        signals: list[tuple[str, jax.Array]] = []
        if name in CALLS:
            signals += _signals(*parts_of(equation.params[CALLS[name]]), operands, sources)
        elif name != "div" or sources[1].is_timed:
            for variable in equation.outvars:
                signals += _operation_signals(name, operands, values[variable])
        yield from ((kind, signal) for kind, signal in signals if not (is_curved and kind == "signs"))
        is_curved = is_curved or any(kind == "curves" for kind, _ in signals)
        known.update(dict.fromkeys(equation.outvars, _Origin(True, is_curved)))


def _operation_signals(
    name: str, operands: list[jax.Array], result: jax.Array
) -> list[tuple[str, jax.Array]]:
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


def _projected(signals: list[jax.Array]) -> jax.Array:
    """A random projection of the `signals`: one number that changes when any of their entries does."""
    entries = jnp.concatenate([jnp.zeros(1), *signals])
    return (entries * np.random.default_rng(0).uniform(1, 2, len(entries))).sum()
