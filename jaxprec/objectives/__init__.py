"""The losses that a network is trained on."""

from jaxprec.objectives.nodal import Nodal

__all__ = ["Nodal"]
