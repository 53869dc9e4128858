"""A method's `State` as JSON, and back.

Each JSON object has one key, which names the type that it stands for. Arrays and functions are stored apart,
and the JSON refers to them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import jax
import numpy as np

from jaxprec.core import Iterate, State
from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction
from jaxprec.typing import Arrays, PyTree


class StoredFunction(NamedTuple):
    """A function, the number of the checkpoint's part that holds it, and its own number in that part."""

    function: FieldFunction
    part: int
    number: int


FunctionsById = dict[int, StoredFunction]


@dataclass
class Encoder:
    """Encodes a state, and collects the arrays and the functions that the JSON refers to.

    Attributes:
        written: the functions that earlier saves have written.
        new_part: the number of the part for all other functions.
        arrays: the arrays met so far, by their names in the JSON.
        functions: the functions met so far, whether written or new.
    """

    written: FunctionsById
    new_part: int
    arrays: Arrays = field(default_factory=dict)
    functions: FunctionsById = field(default_factory=dict)

    def encode(self, value: object) -> object:
        if isinstance(value, FieldFunction):
            new = StoredFunction(value, self.new_part, len(self.functions))
            stored = self.functions.setdefault(id(value), self.written.get(id(value), new))
            return {"function": [stored.part, stored.number]}
        if isinstance(value, np.ndarray | jax.Array):
            name = str(id(value))
            self.arrays[name] = np.asarray(value)
            return {"array": name}
        if isinstance(value, Iterate):
            names = [f.name for f in fields(value) if f.metadata.get("stored", True)]
            return {"iterate": self.encode({name: getattr(value, name) for name in names})}
        if isinstance(value, dict):
            kind = "state" if isinstance(value, State) else "dict"
            return {kind: {key: self.encode(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            items = [self.encode(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if not isinstance(value, int | float | str | np.generic | None):
            raise InputError(f"A method's state cannot hold a {type(value).__name__}. Store its arrays.")
        return value


@dataclass
class Decoder:
    """Rebuilds a state from an `Encoder`'s JSON.

    Attributes:
        arrays: the stored arrays, by their names in the JSON.
        read_part: from a part's number to its functions, by number. Each part is read once.
        functions: the functions met so far.
    """

    arrays: Arrays
    read_part: Callable[[int], dict[int, FieldFunction]]
    functions: FunctionsById = field(default_factory=dict)
    _parts: dict[int, dict[int, FieldFunction]] = field(default_factory=dict)

    def decode(self, value: PyTree) -> PyTree:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            return self.arrays[content]
        if kind == "function":
            part, number = content
            return self._function(part, number)
        if kind in ("state", "dict"):
            entries = {key: self.decode(item) for key, item in content.items()}
            return State(entries) if kind == "state" else entries
        if kind == "tuple":
            return tuple(self.decode(content))
        return Iterate(**self.decode(content))

    def _function(self, part: int, number: int) -> FieldFunction:
        if part not in self._parts:
            self._parts[part] = self.read_part(part)
        function = self._parts[part][number]
        self.functions[id(function)] = StoredFunction(function, part, number)
        return function
