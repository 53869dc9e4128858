"""One round of second-order training: a network is measured against its target, and then fitted to it."""

from jaxprec.neural.fits.fit import Fit
from jaxprec.neural.fits.global_fit import GlobalFit
from jaxprec.neural.fits.local_fit import LocalFit

__all__ = ["Fit", "GlobalFit", "LocalFit"]
