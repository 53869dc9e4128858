"""The paper's method: networks, the preconditioned loss, and what trains them. `train` is Algorithm 1."""
