"""The losses that a network is trained on."""

from jaxprec.neural.objectives.nodal import Nodal

__all__ = ["Nodal"]
