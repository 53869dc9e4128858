"""A process ends cleanly while a compiled `spsolve` is still running."""

import os
import subprocess
import sys

import pytest

DISPATCH = """
import threading, time
import jax, jax.numpy as jnp, numpy as np, scipy.sparse as sp
from jax.experimental.sparse import BCOO
import jaxprec as jp
from jaxprec.linalg import ordering

def dispatch(steps, then=lambda x: x):
    def solve(A, b):
        b = jax.lax.fori_loop(0, steps, lambda _, b: jnp.cos(b) + b * b / 9, b)  # or JAX would run it at once
        return then(jp.spsolve(A, b))

    A = BCOO.from_scipy_sparse(sp.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(5000, 5000)))
    return jax.jit(solve)(A, np.ones(5000, np.float32))
"""

INSIDE_SUPERLU = """
spilu, has_started = ordering.spilu, threading.Event()

def slow_spilu(*arguments, **options):
    factors = spilu(*arguments, **options)
    has_started.set()
    time.sleep(0.5)
    return factors

ordering.spilu = slow_spilu
x = dispatch(2)
has_started.wait()
print("done")
"""

BEFORE_THE_ORDERING = """
class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(2)

np.freed_late = SlowToFree()  # so that the program asks for its order while Python is shutting down
x = dispatch(100_000)
print("done")
"""

WITH_A_CALLBACK = """
dispatch(20_000, lambda x: jax.debug.callback(lambda x: print("done"), x))
"""


@pytest.mark.parametrize(
    "ending",
    [INSIDE_SUPERLU, BEFORE_THE_ORDERING, WITH_A_CALLBACK],
    ids=["inside SuperLU", "before the ordering", "with a callback that JAX waits for"],
)
def test_a_solve_that_is_not_awaited_does_not_spoil_the_exit(ending, cpu):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONMALLOC": "debug"}  # which spoils freed memory
    command = [sys.executable, "-c", DISPATCH + ending]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert "Exception" not in done.stderr
