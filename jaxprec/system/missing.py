"""How a traced form or value asks the assembler for a feature that a problem has only on demand."""

from typing import Any

from jaxprec.errors import InputError

STAYS_REAL = (
    "Only fem.system takes complex problems, and one that it built as real stays so: give it a complex "
    "number where one will be."
)


class MissingFeature(InputError):
    """`MissingFeature(feature, message)`: a user's function needs a feature that it was traced without.

    An assembler that can supply the feature catches the error and traces again. Otherwise the user sees the
    message.
    """

    @property
    def feature(self) -> Any:
        """One of "hess", "metric" and "complex", or the tuple of regions that the function tells apart."""
        return self.args[0]

    def __str__(self) -> str:
        return self.args[1]
