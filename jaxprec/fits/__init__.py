"""One round of second-order training: a network is judged against its target, and then fitted to it."""

from jaxprec.fits.fit import Fit
from jaxprec.fits.global_fit import GlobalFit
from jaxprec.fits.local_fit import LocalFit

__all__ = ["Fit", "GlobalFit", "LocalFit"]
