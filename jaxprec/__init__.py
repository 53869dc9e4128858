"""Preconditioned physics-informed neural networks in JAX."""
