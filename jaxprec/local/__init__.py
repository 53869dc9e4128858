"""Local networks on patches of a mesh, as the host trains them, in float64."""
