"""The unknowns of a weak form: functions, single numbers, and state at the quadrature points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, NamedTuple, Self

from jaxprec import system
from jaxprec.elements import Element
from jaxprec.errors import InputError
from jaxprec.system import At
from jaxprec.system.field import Sides, Value


class Support(NamedTuple):
    """Which cells share a field's nodes, and the region that it lives in, or None for the whole mesh."""

    sharing: Literal["neighbours", "none", "all"] = "neighbours"
    region: str | int | None = None


CONTINUOUS = Support()


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(system.Field):
    """An unknown function that is a polynomial in each cell. Its base class lists the conditions.

    Attributes:
        degree: that of its Lagrange element, from 1, or from 0 if it is not continuous.
        element: any other `Element`, in place of `degree`.
        continuous: False gives each cell nodes of its own, which only terms `between` cells connect.
        on: the region that it lives in. Elsewhere it is zero, and so is its test function.

    Example:
        >>> velocity = Field("u", shape=(2,), degree=2, dirichlet={"wall": 0.0})
    """

    degree: int = 1
    element: Element | None = None
    continuous: bool = True
    on: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.element and self.degree not in (1, self.element.degree):
            raise InputError(f"Field {self.name!r} has degree={self.degree!r}, and an element of another.")
        lowest = 1 if self.continuous else 0
        if not (isinstance(self.degree, Real) and self.degree >= lowest and self.degree % 1 == 0):
            raise InputError(
                f"Field {self.name!r} has degree={self.degree!r}. Give a whole number from 1, or with "
                "continuous=False from 0."
            )
        if not isinstance(self.on, str | int | None):
            raise InputError(f"Field {self.name!r} has on={self.on!r}. Give the name of a region.")
        floating = {where: value for where, value in self.dirichlet.items() if isinstance(value, Number)}
        vars(self).update(  # since the dataclass is frozen
            degree=self.element.degree if self.element else int(self.degree),
            dirichlet={where: value for where, value in self.dirichlet.items() if where not in floating},
            floating=(*self.floating, *((where, number.name) for where, number in floating.items())),
        )

    @property
    def support(self) -> Support:
        return Support("neighbours" if self.continuous else "none", self.on)

    @property
    def tied_sides(self) -> Sequence[Sides]:
        """A discontinuous field's periodic sides are joined by the terms between cells instead."""
        return self.periodic if self.continuous else ()

    def raised(self, extra: int) -> Self:
        """The field with a Lagrange element of `extra` degrees more."""
        return replace(self, degree=self.degree + extra, element=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Number(Field):
    """An unknown that is one number, or one vector, for the whole mesh, such as a multiplier.

    Forms see it as a constant field. As another field's Dirichlet value it makes that part float: the field
    is constant there, at the value for which the part's reaction balances the number's own terms.

    Example:
        >>> level = Number("level")
        >>> potential = Field("phi", dirichlet={"left": 0.0, "right": level})
    """

    degree: int = 0
    continuous: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _refuse_settings(self)

    @property
    def support(self) -> Support:
        return Support("all", self.on)

    def raised(self, extra: int) -> Self:
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Field):
    """A material's memory, such as a plastic strain, kept at each quadrature point and marched in steps.

    Attributes:
        update: `(u, at)` to its value at the end of a step. u is the tuple of all the fields, and its own
            `old.val` is the value after the last step that was accepted.

    Example:
        >>> peak = State("peak", update=lambda u, at: jnp.maximum(u[1].old.val, u[0].val))
    """

    update: Callable[[Any, At], Any]
    degree: int = 0
    continuous: bool = False
    initial: Value | None = field(default=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _refuse_settings(self)
        if not callable(self.update):
            raise InputError(f"State {self.name!r} needs a function (u, at) as update, not {self.update!r}.")


def _refuse_settings(given: Field) -> None:
    settings = "degree", "continuous", "dirichlet", "pins", "periodic", "floating"
    if any(getattr(given, name) for name in settings):
        raise InputError(
            f"{type(given).__name__} {given.name!r} takes no degree, continuity, Dirichlet value, pin or "
            "periodic sides."
        )
