"""A value that is computed when it is first used."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar

import jax

T = TypeVar("T")


@jax.tree_util.register_pytree_node_class
class Lazy(Generic[T]):
    """The result of `make()`, computed on first use. As a pytree its one child is that result.

    So passing a `Lazy` to JAX computes its value.
    """

    _value: T

    def __init__(self, make: Callable[[], T] | None) -> None:
        self._make = make

    @classmethod
    def of(cls, value: T) -> Self:
        """A `Lazy` whose value is known already."""
        lazy = cls(None)
        lazy._value = value
        return lazy

    @property
    def value(self) -> T:
        make = self._make
        if make is not None:
            self._value = make()
            self._make = None  # which frees what it closes over
        return self._value

    def tree_flatten(self) -> tuple[tuple[T], None]:
        return (self.value,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[T]) -> Self:
        return cls.of(*children)
