"""Preconditioned physics-informed neural networks in JAX.

Names are imported on first use, so that `jaxprec.ilu` loads neither Flax nor meshio.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
