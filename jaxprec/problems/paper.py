"""The settings of the paper's appendix D.1."""

from collections.abc import Callable
from functools import partial

import numpy as np
import optax

import jaxprec as jp

ADAM = optax.adam(1e-3, b1=0.9, b2=0.99)
Size = tuple[int, int]  # a network's width and depth
SMALL, LARGE = (64, 3), (128, 5)


def ilu(drop_tol: float) -> Callable[..., jp.Preconditioner]:
    """An ILU with SciPy's default settings, but for the cap on the fill that reproduces Table 4."""
    pivoting = partial(jp.ilu, permc_spec="COLAMD", diag_pivot_thresh=0.1, equilibrate=False)
    return partial(pivoting, drop_tol=drop_tol, fill_factor=20)


def train(drop_tol: float, steps: int = 20_000) -> jp.Train:
    """Algorithm 1, with the paper's Adam and ILU."""
    return jp.Train(steps, ADAM, ilu(drop_tol))


def train_flow(steps: int) -> jp.Train:
    """`train` for the flows. SciPy's ILU settings fail there, so ours take the paper's tolerance."""
    return jp.Train(steps, ADAM, partial(jp.ilu, drop_tol=1e-4))


def march(
    end: float, windows: int, window: int, inner: jp.Train, first: int, scheme: str = "euler"
) -> jp.March:
    """Algorithm 3, with `first` steps of training in the cold start."""
    cold = jp.Train(first, inner.optimizer, inner.preconditioner)
    return jp.March(
        np.linspace(0, end, windows * window + 1), inner, first=cold, window=window, scheme=scheme
    )


def mlp(lengths: list[float], size: Size, outputs: int = 1) -> Callable[..., jp.MLP]:
    """An MLP on ten frequencies from 2π/32 to 64π, along each axis of a box with these side `lengths`."""
    unit = np.pi * np.array(lengths)  # 2π, on the network's coordinates
    return _network(jp.Fourier.log_spaced(len(lengths), 10, unit / 32, unit * 32), size, outputs)


def fourier_mlp(lengths: list[float]) -> Callable[..., jp.MLP]:
    """A large MLP on 128 frequencies from N(0, π), for a box with these side `lengths`."""
    return _network(jp.Fourier.gaussian(len(lengths), 128, np.pi * np.array(lengths) / 2), LARGE, 1)


def plain(inputs: int, size: Size, outputs: int = 1) -> Callable[..., jp.MLP]:
    """An MLP of SiLU layers with no Fourier features, initialised as PyTorch does."""
    width, depth = size
    return partial(jp.MLP, inputs, outputs, width=width, depth=depth, activation="silu", frequency=None)


def _network(features: jp.Fourier, size: Size, outputs: int) -> Callable[..., jp.MLP]:
    return partial(plain(features.inputs, size, outputs), features=features)
