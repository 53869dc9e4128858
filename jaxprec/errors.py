"""The exceptions that jaxprec raises. Each message names the cause and, where one exists, a remedy."""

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
