"""The ordinary PINN: residuals by automatic differentiation, at collocation points."""
