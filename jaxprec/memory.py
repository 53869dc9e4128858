"""Refusing what cannot fit in memory, before any of it is allocated."""

import psutil

from jaxprec.errors import TooLargeError

UNITS = 2**30


def require(size: float, what: str, remedy: str) -> None:
    """`size` is a low estimate in bytes, so that what is refused would surely have failed."""
    if size > (total := psutil.virtual_memory().total):
        raise TooLargeError(
            f"{what} would need about {size / UNITS:.3g} GiB of memory, and this machine has "
            f"{total / UNITS:.3g} GiB. {remedy}"
        )
