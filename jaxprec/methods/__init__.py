"""The methods that choose among the others, and the plan of a run."""

from jaxprec.methods.auto import Auto
from jaxprec.methods.family import Family
from jaxprec.methods.march import March

__all__ = ["Auto", "Family", "March"]
