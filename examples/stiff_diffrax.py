"""Allen-Cahn on 10,000 points by Diffrax's implicit steps, whose Newton iterations use `jp.spsolve`."""

import diffrax
import jax
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO

from jaxprec.lineax import SparseLU

jax.config.update("jax_enable_x64", True)
n = 100
second = n**2 * sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
laplacian = BCOO.from_scipy_sparse(sp.kronsum(second, second))
wave = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

term = diffrax.ODETerm(lambda t, u, args: 0.1 * (laplacian @ u) + 10 * (u - u**3))
chord = diffrax.VeryChord(rtol=1e-5, atol=1e-5, linear_solver=SparseLU(laplacian))
solver = diffrax.Kvaerno3(root_finder=chord)
steps = diffrax.PIDController(rtol=1e-4, atol=1e-4, pcoeff=0.3, icoeff=0.3)
start = 0.1 * np.outer(wave, wave).ravel()
solution = diffrax.diffeqsolve(term, solver, 0, 2, 1e-3, start, stepsize_controller=steps)
print(f"After {solution.stats['num_steps']} steps, the mean at t = 2 is {solution.ys.mean():.4f}.")
