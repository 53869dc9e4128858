"""The exceptions that jaxprec raises. Each message names the cause and, where one exists, a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

NEWTON_REMEDY = (
    "Check that the problem has a solution, start nearer to it with Field(initial=...), or take shorter "
    "time steps or windows."
)


class JaxprecError(Exception):
    """Base class of every error that jaxprec raises on purpose."""


class InputError(JaxprecError, ValueError):
    """An argument or a file is malformed: a wrong shape, an unknown name, a value that is not finite."""


class SingularError(JaxprecError, ValueError):
    """The matrix has no inverse, so the problem has no unique solution."""


class DivergenceError(JaxprecError, RuntimeError):
    """A run diverged, did not converge, or missed the tolerance that it was given.

    Attributes:
        solution: how far it came, if there is a function to show for that. Otherwise None.
    """

    solution: Any = None


class TooLargeError(JaxprecError, MemoryError):
    """A problem or a factorisation cannot fit in this machine's memory."""


class BackendError(JaxprecError, RuntimeError):
    """A backend that was asked for by name cannot run here."""


def described(text: str) -> JaxprecError | None:
    """The error that native code has written into `text`, as the name of its class and its message."""
    kinds = {kind.__name__: kind for kind in JaxprecError.__subclasses__()}
    found = re.search(rf"\b({'|'.join(kinds)}): (.*)", text)
    return kinds[found[1]](found[2]) if found else None


@contextmanager
def recovered() -> Iterator[None]:
    """Outside `jit`, raise our own error in place of the runtime's account of it."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        own = None if isinstance(error, JaxprecError) else described(str(error))
        if own is None:
            raise
        raise own from None
