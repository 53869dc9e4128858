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
        solution: the run's last iterate as a `Solution`, or None if the run had no function to show yet.
    """

    solution: Any = None


class TooLargeError(JaxprecError, MemoryError):
    """A problem or a factorisation cannot fit in this machine's memory."""


class BackendError(JaxprecError, RuntimeError):
    """A backend that was asked for by name cannot run here."""


def parse_error(text: str) -> JaxprecError | None:
    """The error that native code has written into `text` as "ClassName: message", or None."""
    classes = {cls.__name__: cls for cls in JaxprecError.__subclasses__()}
    match = re.search(rf"\b({'|'.join(classes)}): (.*)", text)
    if match is None:
        return None
    name, message = match.groups()
    return classes[name](message)


@contextmanager
def recovered() -> Iterator[None]:
    """Outside `jit`, replace a runtime error of JAX's by the `JaxprecError` that its message quotes."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        quoted = None if isinstance(error, JaxprecError) else parse_error(str(error))
        if quoted is None:
            raise
        raise quoted from None
