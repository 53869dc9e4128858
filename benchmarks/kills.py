"""Kill a run at 20 random moments, resume it each time, and compare: `python -m benchmarks.kills`.

Checkpoints are written without pause, so many kills land inside a write.
"""

import multiprocessing
import shutil
import sys
import time
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem

KILLS = 20


def problem() -> jp.System:
    u = fem.Field("u", initial=lambda at: jnp.cos(3 * at.x[0]))
    return fem.system(
        jp.Mesh.box(0, 1, 50), u, lambda u, v, at: (u.dt + u.val**3) * v.val + 0.1 * u.grad @ v.grad
    )


def solve(system: jp.System, checkpoint: Path | None, training: Event | None = None) -> jp.Solution:
    method = jp.March(np.linspace(0, 1, 121), jp.Newton(2, [jp.Train(200), jp.LeastSquares()]), window=2)
    net, callback = jp.MLP(1, 1, width=8, depth=2), training and (lambda solution: training.set())
    return jp.solve(system, method, net=net, callback=callback, checkpoint=checkpoint, checkpoint_seconds=0)


def victim(folder: Path, training: Event) -> None:
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    solve(problem(), folder / "run", training)


def main() -> int:
    system, context, rng, same = problem(), multiprocessing.get_context("spawn"), np.random.default_rng(0), 0
    unbroken = solve(system, None)
    with TemporaryDirectory() as name:
        folder = Path(name)
        for kill in range(KILLS):
            process = context.Process(target=victim, args=(folder, training := context.Event()))
            process.start()
            if not training.wait(300):
                sys.exit("The run had finished, or failed, before it could be killed.")
            time.sleep(rng.uniform(0, 0.2))
            process.kill()
            process.join()
            resumed = solve(system, Path(shutil.copytree(folder / "run", folder / str(kill))))
            same += np.array_equal(resumed.values, unbroken.values)
    print(f"{same} of {KILLS} resumed runs equal the unbroken one, bit for bit.")
    return int(same < KILLS)


if __name__ == "__main__":
    sys.exit(main())
