"""A family's function: polynomials in the parameters, over a few fields and a shape."""
