"""The cost of `jp.differentiable`: `python -m benchmarks.gradients`."""
