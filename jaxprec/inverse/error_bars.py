"""The uncertainty of the unknowns that `Invert` has recovered."""

from dataclasses import replace

import numpy as np

from jaxprec.inverse.forward import ForwardModel, Trial
from jaxprec.inverse.parameters import FittedNumber, Parameters, split_by_unknown, with_weights
from jaxprec.inverse.prior import Prior
from jaxprec.system.at import Values


def covariance_root(forward: ForwardModel, trial: Trial, prior: Prior, deviations: np.ndarray) -> np.ndarray:
    """A matrix S, with a row for each weight, such that S Sᵀ is the covariance of the weights' errors.

    Its last column is the shift that the discretisation's error causes. The others come from the noise: for
    numbers alone they hold the posterior's `deviations`, and with a field they average over many priors.
    """
    data = forward.linearised(trial)
    from_noise = prior.averaged_root(data, trial.weights) if prior.shapes.size else np.diag(deviations)
    refined_data = forward.linearised(forward.against_pde(trial))
    bias = prior.posterior(refined_data)[0] - prior.posterior(data)[0]
    return np.c_[from_noise, bias]


def with_field_error_bars(parameters: Parameters, args: Values, root: np.ndarray, prior: Prior) -> Values:
    """The `args`, in which each field has its rows of the `covariance_root`, and of that before the data."""
    _, prior_precision_root = prior.before_data()
    roots = split_by_unknown(parameters, root)
    prior_roots = split_by_unknown(parameters, np.linalg.inv(prior_precision_root))
    fields = {
        name: replace(args[name], root=roots[name], prior=prior_roots[name])
        for name in parameters
        if callable(args[name])
    }
    return args | fields


def number_deviations(parameters: Parameters, weights: np.ndarray, root: np.ndarray) -> dict[str, float]:
    """The standard deviation of each unknown number in its own units, from the `covariance_root`."""
    of_weights = split_by_unknown(parameters, np.linalg.norm(root, axis=1))
    return {
        name: float(of_weights[name][0] * unknown.slope)
        for name, unknown in with_weights(parameters, weights).items()
        if isinstance(unknown, FittedNumber)
    }
