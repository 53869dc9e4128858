"""Adam and then L-BFGS, until the time is up."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from benchmarks.peers.cases import Setup, dde

ADAM_STEPS = 2000
STRIDE = 200  # steps between two scores


def train(
    make: Callable[[], Setup], score: Callable[[Callable[[np.ndarray], np.ndarray]], float], seconds: float
) -> list[dict[str, float]]:
    """The error against time, which includes the set-up and leaves out the scoring."""
    dde.config.set_default_float("float64")  # in float32 L-BFGS soon stalls
    dde.config.set_random_seed(0)
    started, history = perf_counter(), []
    setup = make()
    model = dde.Model(setup.data, setup.net)

    class Record(dde.callbacks.Callback):
        def on_epoch_end(self) -> None:
            nonlocal started
            if model.opt_name == "L-BFGS" or model.train_state.step % STRIDE == 0:
                now = perf_counter()
                history.append({"seconds": now - started, "l2re": score(lambda x: setup.predict(model, x))})
                model.stop_training = now - started > seconds
                started += perf_counter() - now

    model.compile("adam", lr=3e-3, loss_weights=setup.weights, verbose=0)
    model.train(iterations=ADAM_STEPS, callbacks=[Record()], verbose=0)
    dde.optimizers.set_LBFGS_options(maxiter=10**9, gtol=0)
    dde.optimizers.LBFGS_options.update(iter_per_step=STRIDE, fun_per_step=2 * STRIDE)
    # PyTorch's L-BFGS skips its update when s·y < 1e-10, so a small loss must be scaled up.
    weights = 1e6 * np.array(setup.weights or np.ones_like(model.train_state.loss_train))
    while perf_counter() - started < seconds:
        model.compile("L-BFGS", loss_weights=weights.tolist(), verbose=0)
        model.train(callbacks=[Record()], verbose=0)
    return history
