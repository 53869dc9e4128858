"""Methods: each advances a state on a System, and a list of them runs in turn."""

from jaxprec.methods.auto import Auto
from jaxprec.methods.direct import Direct
from jaxprec.methods.gauss_newton import GaussNewton
from jaxprec.methods.run import Method, Methods, Run, State, advance
from jaxprec.methods.soap import soap
from jaxprec.methods.train import Train

__all__ = ["Auto", "Direct", "GaussNewton", "Method", "Methods", "Run", "State", "Train", "advance", "soap"]
