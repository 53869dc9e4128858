"""The exceptions that jaxprec raises. Each message names the cause and, where one exists, a remedy."""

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
    """Newton's method did not approach a solution."""


class TooLargeError(JaxprecError, MemoryError):
    """A problem or a factorisation cannot fit in this machine's memory."""


class BackendError(JaxprecError, RuntimeError):
    """A backend that was asked for by name cannot run here."""
