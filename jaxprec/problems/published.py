"""The paper's Tables 3 to 7 (arXiv 2402.00531): means over five runs, scored on PINNacle's references."""

from typing import NamedTuple

METRICS = ("l2re", "l1re", "mse")


class Published(NamedTuple):
    paper: float
    baseline: float  # the best of the eleven other methods
    baseline_name: str


_TABLES = {
    "burgers1d-c": [(1.42e-2, 1.43e-2, "LAAF"), (9.05e-3, 9.55e-3, "PINN"), (7.52e-5, 7.90e-5, "PINN")],
    "burgers2d-c": [(5.23e-1, 2.60e-1, "LRA"), (4.14e-1, 2.31e-1, "LRA"), (2.31e-1, 1.09e-1, "LRA")],
    "poisson2d-c": [(3.98e-3, 1.23e-2, "NTK"), (4.43e-3, 1.30e-2, "NTK"), (7.22e-6, 5.00e-5, "NTK")],
    "poisson2d-cg": [(5.07e-3, 1.43e-2, "NTK"), (4.76e-3, 1.33e-2, "NTK"), (9.29e-6, 6.99e-5, "NTK")],
    "poisson3d-cg": [(4.16e-2, 1.02e-1, "LRA"), (3.82e-2, 7.76e-2, "LRA"), (1.46e-4, 9.51e-4, "LRA")],
    "poisson2d-ms": [(6.40e-2, 5.90e-1, "MultiAdam"), (4.84e-2, 6.31e-1, "LAAF"), (2.75e-2, 1.83e0, "LAAF")],
    "heat2d-vc": [(3.11e-2, 2.12e-1, "LRA"), (2.81e-2, 2.03e-1, "NTK"), (3.95e-5, 1.76e-3, "LRA")],
    "heat2d-ms": [(2.84e-2, 4.40e-2, "NTK"), (3.22e-2, 5.33e-2, "FBPINN"), (2.59e-5, 5.27e-5, "NTK")],
    "heat2d-cg": [(1.50e-2, 2.39e-2, "LAAF"), (8.42e-3, 1.94e-2, "LAAF"), (3.34e-4, 8.53e-4, "LAAF")],
    "heat2d-lt": [(2.11e-1, 9.99e-1, "GAAF"), (1.36e-1, 9.98e-1, "GAAF"), (5.09e-2, 1.13e0, "PINN-w")],
    "ns2d-c": [(1.28e-2, 3.60e-2, "LAAF"), (6.90e-3, 3.78e-2, "GAAF"), (3.22e-6, 2.33e-5, "LAAF")],
    "ns2d-cg": [(6.62e-2, 8.24e-2, "LAAF"), (9.62e-2, 1.25e-1, "LAAF"), (2.15e-4, 3.37e-4, "LAAF")],
    "ns2d-lt": [(9.09e-1, 9.95e-1, "gPINN"), (8.51e-1, 9.88e-1, "PINN"), (4.30e2, 5.05e2, "gPINN")],
    "wave1d-c": [(1.28e-2, 9.79e-2, "NTK"), (1.11e-2, 9.42e-2, "NTK"), (5.08e-5, 3.01e-3, "NTK")],
    "wave2d-cg": [(5.85e-1, 7.94e-1, "GAAF"), (4.95e-1, 7.08e-1, "GAAF"), (1.59e-2, 2.99e-2, "GAAF")],
    "wave2d-ms": [(5.71e-2, 9.82e-1, "vPINN"), (7.46e-2, 1.05e0, "vPINN"), (2.20e3, 1.13e2, "vPINN")],
    "gs": [(1.44e-2, 7.99e-2, "FBPINN"), (4.18e-3, 2.00e-2, "MultiAdam"), (1.04e-4, 4.32e-3, "LAAF")],
    "ks": [(9.52e-1, 9.57e-1, "LRA"), (8.70e-1, 8.60e-1, "LRA"), (1.03e0, 1.04e0, "LRA")],
    "pinv": [(1.80e-2, 2.45e-2, "SOTA")],  # Table 3 gives L2RE alone, and does not say of which field
    "hinv": [(9.04e-3, 5.09e-2, "SOTA")],
}
PUBLISHED = {
    case: {metric: Published(*entry) for metric, entry in zip(METRICS, row, strict=False)}
    for case, row in _TABLES.items()
}

# Cases whose published figures are mostly the error of PINNacle's files, or are scored on another problem.
INCOMPARABLE = ("burgers1d-c", "ns2d-c", "ns2d-cg", "ns2d-lt")

# Table 4: at the drop tolerances 1e-4, 1e-3, 1e-2 and 1e-1, and with no preconditioner.
ABLATION = {
    "poisson2d-c": {
        "l2re": [1.70e-3, 2.74e-3, 4.07e-3, 2.18e-3, 3.54e-2],
        "cond": [1.10, 2.82, 15.2, 60.3, 113],
        "error": [2.04e-2, 2.08e-1, 5.51e-1, 7.67e-1],
    },
    "poisson2d-cg": {
        "l2re": [5.38e-3, 7.87e-3, 4.27e-3, 4.36e-3, 3.86e-3],
        "cond": [1.01, 1.19, 2.55, 7.22, 12.7],
        "error": [2.84e-3, 4.05e-2, 3.50e-1, 7.00e-1],
    },
    "poisson3d-cg": {
        "l2re": [4.18e-2, 4.11e-2, 4.11e-2, 4.23e-2, 4.19e-2],
        "cond": [6.77, 1.17, 1.38, 1.77, 2.20],
        "error": [4.63e-1, 2.05e-1, 5.84e-1, 8.73e-1],
    },
    "poisson2d-ms": {
        "l2re": [6.48e-2, 6.38e-2, 6.37e-1, 7.06e-1, 8.55e-1],
        "cond": [3.23, 32.5, 247, 342, 3.39],
        "error": [3.74e-1, 6.42e-1, 8.13e-1, 9.58e-1],
    },
}
